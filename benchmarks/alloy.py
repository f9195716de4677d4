"""The EMT alloy in data/: errors on compositions that training never saw, and its metals' properties against EMT's."""

from pathlib import Path

from ase.build import bulk
from common import size

import atomnn

DATA = Path(__file__).parent.parent / "data"


def is_held_out(atoms):
    """The middle of the composition triangle, where each metal has at least a fifth of the sites."""
    return min(atoms.symbols.count(symbol) for symbol in ("Cu", "Ag", "Au")) >= len(atoms) / 5


if __name__ == "__main__":
    images = atomnn.read(DATA / "alloy_train.traj")
    held = [atoms for atoms in images + atomnn.read(DATA / "alloy_test.traj") if is_held_out(atoms)]
    kept = [atoms for atoms in images if not is_held_out(atoms)]
    potential = atomnn.train(kept, epochs=size(None, 5), threads=1, progress=False)
    print(f"Compositions held out: {atomnn.evaluate(potential, held)}")
    print("           a, Å     C11     C12     C44   vacancy, eV")
    for symbol in size(("Cu", "Ag", "Au"), ["Cu"]):
        found = atomnn.properties(potential, bulk(symbol), reference="emt", only="elastic,vacancies", progress=False)
        for name, own in (("EMT", found["reference"]), ("model", found)):
            constants = "".join(f"{own['elastic'][i][j]:8.1f}" for i, j in ((0, 0), (0, 1), (3, 3)))
            print(f"{symbol} {name:6}{own['lattice']['a']:7.4f}{constants}{own['vacancies'][symbol]:8.3f}")
