"""The model's formulas for one tile of atoms, from which `jit.staging` generates the kernels of `cpu`."""
