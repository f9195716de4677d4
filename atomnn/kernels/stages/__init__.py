"""The model's formulas for one tile of atoms, from which `jit.staging` makes the kernels of dynamics and training."""
