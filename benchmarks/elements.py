"""Cost against the number of elements: training on 85 and on 5, and predicting silicon with 85 and with 1."""

import warnings

from common import data, median_seconds, silicon
from memory import measure

import atomnn

if __name__ == "__main__":
    per_atom = {}
    for name in ("limonitio", "mixed85"):
        n_atoms = sum(map(len, atomnn.read(data(name, "train"))))
        per_atom[name] = measure(name, data(name, "train"), n_atoms, epochs=3) / n_atoms
    print(f"mixed85 takes {per_atom['mixed85'] / per_atom['limonitio']:.1f} times as long per atom and epoch")

    warnings.simplefilter("ignore")
    options = {"epochs": 1, "cutoff": 5, "hidden": [32, 32], "threads": 1, "progress": False}
    one, many = (atomnn.train(data(name, "train"), **options) for name in ("si", "mixed85"))
    atoms = silicon(5)
    calculators = {"one": atomnn.Calculator(one, threads=1), "many": atomnn.Calculator(many, threads=1)}
    seconds = median_seconds(15, **{key: lambda c=c: c.calculate(atoms) for key, c in calculators.items()})
    ratio = seconds["many"] / seconds["one"]
    print(f"1,000 silicon atoms take {ratio:.2f} times as long with {len(many.elements)} elements in the model")
