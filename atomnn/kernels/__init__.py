"""The back ends: `reference` in plain torch, `cpu` generated from `stages`, and `cuda` in Triton."""
