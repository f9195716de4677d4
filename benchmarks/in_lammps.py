"""MD of 4,096 silicon atoms at 1,000 K in LAMMPS, on one rank, beside Tersoff and SNAP.

Usage: in_lammps.py MODEL POTENTIALS, where POTENTIALS is LAMMPS's folder of that name. `lmp` must be on the PATH.
"""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from atomnn.lammps import export

SCRIPT = """units metal
lattice diamond 5.46
region box block 0 8 0 8 0 8
create_box 1 box
create_atoms 1 box
mass 1 28.085
{pair}
neighbor 1.0 bin
velocity all create 2000 1
fix nve all nve
run {warm}
run {steps}
"""

model, potentials = map(Path, sys.argv[1:])
with tempfile.TemporaryDirectory() as folder:
    export(model, Path(folder) / "model.mliap")
    snap = potentials.absolute() / "Si_Zuo_JPCA2020"
    styles = {
        "atomnn": ("pair_style mliap unified model.mliap 0\npair_coeff * * Si", 300),
        "tersoff": (f"pair_style tersoff\npair_coeff * * {potentials.absolute() / 'Si.tersoff'} Si", 300),
        "snap": (f"pair_style snap\npair_coeff * * {snap}.snapcoeff {snap}.snapparam Si", 5),
    }
    times = {name: [] for name in styles}
    for _ in range(3):
        for name, (pair, steps) in styles.items():
            (Path(folder) / "in").write_text(SCRIPT.format(pair=pair, warm=steps // 3, steps=steps))
            output = subprocess.run(["lmp", "-in", "in"], cwd=folder, capture_output=True, text=True, check=True).stdout
            times[name].append(1e6 * float(re.findall(r"Loop time of (\S+)", output)[-1]) / steps / 4096)
for name, values in times.items():
    ratio = statistics.median(values) / statistics.median(times["tersoff"])
    print(f"{name:8}{statistics.median(values):8.2f} µs per atom and step, {ratio:.2f} times Tersoff's")
