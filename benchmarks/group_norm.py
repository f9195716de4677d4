"""Validation errors on `si` for each number of GroupNorm groups, with otherwise default settings."""

from common import data

import atomnn

images = atomnn.read(data("si", "train"))
for groups in (0, 1, 2, 4, 8):
    errors = atomnn.train(images, group_norm=groups, threads=1, progress=False).record["errors"]["validation"]
    energy, force = 1e3 * errors["energy_rmse"], 1e3 * errors["force_rmse"]
    print(f"group_norm={groups}: validation RMSE {energy:.1f} meV/atom, {force:.1f} meV/Å", flush=True)
