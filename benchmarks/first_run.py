"""How long the kernels take to compile, with an empty cache, for a training and then a calculator.

Usage: first_run.py [CHECKOUT]. Another checkout of atomnn is timed in turn. The time is that of a process with an empty
cache, less that of the same process run again.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import size

_HERE = Path(__file__).resolve().parents[1]
_PROGRAM = f"""
import time, warnings, ase.io, atomnn
warnings.simplefilter("ignore")
images = ase.io.read({str(_HERE / "data/alloy_train.traj")!r}, ":20")
calculator = atomnn.Calculator(atomnn.train(images, epochs=2, threads=1, progress=False))
for atoms in images[0], images[0].copy():
    atoms.rattle()
    calculator.get_forces(atoms)
print(time.process_time())
"""


def seconds_compiling(checkout):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": folder, "OMP_NUM_THREADS": "1"}
        command, options = [sys.executable, "-c", _PROGRAM], {"cwd": folder, "env": environment}
        cold, warm = (float(subprocess.check_output(command, stderr=subprocess.DEVNULL, **options)) for _ in range(2))
    return cold - warm


checkouts = [_HERE, *(Path(name).resolve() for name in sys.argv[1:2])]
rounds = [[seconds_compiling(checkout) for checkout in checkouts] for _ in range(size(3, 1))]
here, *others = map(min, zip(*rounds, strict=True))
print(f"This checkout compiles for {here:.1f} CPU s")
for other in others:
    print(f"That checkout compiles for {other:.1f} CPU s. This one takes {here / other:.2f} of that; the aim is 0.5")
