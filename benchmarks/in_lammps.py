"""MD of 4,096 silicon atoms at 1,000 K in LAMMPS, on one rank, beside Tersoff and SNAP.

Usage: in_lammps.py MODEL POTENTIALS, where POTENTIALS is LAMMPS's folder of that name. `lmp` must be on the PATH.
"""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import size

from atomnn.lammps import export

SCRIPT = """units metal
lattice {lattice}
region box block 0 {n} 0 {n} 0 {n}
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

CRYSTAL = size({"lattice": "diamond 5.46", "n": 8}, {"lattice": "fcc 3.6", "n": 2})

model, potentials = map(Path, sys.argv[1:])
with tempfile.TemporaryDirectory() as folder:
    export(model, Path(folder) / "model.mliap")
    snap = potentials.absolute() / "Si_Zuo_JPCA2020"
    styles = {
        "atomnn": ("pair_style mliap unified model.mliap 0\npair_coeff * * " + size("Si", "Cu"), size(300, 3)),
        "tersoff": (f"pair_style tersoff\npair_coeff * * {potentials.absolute() / 'Si.tersoff'} Si", 300),
        "snap": (f"pair_style snap\npair_coeff * * {snap}.snapcoeff {snap}.snapparam Si", 5),
    }
    if not potentials.is_dir():
        print(f"Skipping Tersoff and SNAP, since there is no {potentials}")
        del styles["tersoff"], styles["snap"]
    times = {name: [] for name in styles}
    for _ in range(size(3, 1)):
        for name, (pair, steps) in styles.items():
            (Path(folder) / "in").write_text(SCRIPT.format(**CRYSTAL, pair=pair, warm=steps // 3, steps=steps))
            output = subprocess.run(["lmp", "-in", "in"], cwd=folder, capture_output=True, text=True, check=True).stdout
            times[name].append(1e6 * float(re.findall(r"Loop time of (\S+)", output)[-1]) / steps / 4096)
for name, values in times.items():
    median = statistics.median(values)
    ratio = f", {median / statistics.median(times['tersoff']):.2f} times Tersoff's" if "tersoff" in times else ""
    print(f"{name:8}{median:8.2f} µs per atom and step{ratio}")
