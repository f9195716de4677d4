"""The static properties of the default models that accuracy.py leaves, seed by seed, and the time that they take."""

import sys
import time
import warnings
from pathlib import Path

from ase.build import bulk
from common import size

import atomnn
from atomnn.observables.table import at, rows

warnings.simplefilter("ignore", atomnn.ExtrapolationWarning)
for name in sys.argv[1:] or ["si", "mo"]:
    crystal, results, seconds = bulk(size(name.title(), "Cu")), [], []
    models = sorted(Path("runs/accuracy").glob(f"{name}-default-*.safetensors"))
    atomnn.properties(models[0], crystal, only="cell", progress=False)  # Compiles the kernels
    for model in models:
        start = time.process_time()
        results.append(atomnn.properties(model, crystal, supercell=size(None, 4), threads=1, progress=False))
        seconds.append(time.process_time() - start)
    print(f"{name}: a column for each seed. A star marks a value that the guard doubts.")
    for row in rows(results[0]):
        if isinstance(at(results[0], row.path), float):
            marks = [" " if found["verdicts"].get(row.source) == "supported" else "*" for found in results]
            values = [at(found, row.path) or float("nan") for found in results]
            print(f"{row.label:16}" + "".join(f"{v:10{row.style}}{m}" for v, m in zip(values, marks, strict=True)))
    print(f"{'CPU seconds':16}" + "".join(f"{value:10.1f} " for value in seconds))
    print(*(f"{key}: {text}" for found in results for key, text in found["problems"].items()), sep="\n")
