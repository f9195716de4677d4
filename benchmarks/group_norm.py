"""Validation errors on `si` for each number of GroupNorm groups, with otherwise default settings."""

from common import data, size

import atomnn

images = atomnn.read(data("si", "train"))
for groups in size((0, 1, 2, 4, 8), [2]):
    potential = atomnn.train(images, group_norm=groups, epochs=size(None, 1), threads=1, progress=False)
    errors = potential.record["errors"]["validation"]
    energy, force = 1e3 * errors["energy_rmse"], 1e3 * errors["force_rmse"]
    print(f"group_norm={groups}: validation RMSE {energy:.1f} meV/atom, {force:.1f} meV/Å", flush=True)
