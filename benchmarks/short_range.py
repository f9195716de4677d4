"""Whether dimers and crystals rise all the way in, for the models of accuracy.py. Usage: short_range.py [FOLDER]"""

import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii
from common import data, size

import atomnn
from atomnn.inspection.geometry import shortest_distances
from atomnn.reading import Reader

SETS = ("si", "mo", "li", "cu", "pbte", "ethanol", "3bpa", "limonitio", "dimers")
FOLDER = Path(sys.argv[1] if sys.argv[1:] else "runs/accuracy")


def is_unknown(calculator, atoms):
    try:
        calculator.get_potential_energy(atoms)
    except atomnn.ExtrapolationWarning:
        return True
    return False


def dimers(potential, shortest):
    """For each pair: whether it rises, and whether the guard acts all the way from there to the trained distances."""
    guarded = atomnn.Calculator(potential, on_extrapolation="stop")
    for pair in itertools.combinations_with_replacement(potential.elements, 2):
        trained = shortest.get(pair, potential.cutoff)
        start = min(0.7 * sum(covalent_radii[atomic_numbers[symbol]] for symbol in pair), 0.9 * trained)
        inner, outer = (
            [Atoms(pair, [(0, 0, 0), (r, 0, 0)]) for r in np.linspace(start, end, size(200, 5), endpoint=end < start)]
            for end in (0.2, trained)
        )
        yield (np.diff(potential.predict(inner).energies) > 0).all(), all(is_unknown(guarded, a) for a in outer)


def crystal_rises(potential, atoms):
    """From the minimum that is nearest to its own size, down to 45% of that."""
    scales, path = np.arange(1.1, 0.4, -0.005), []
    for scale in scales:
        path.append(atoms.copy())
        path[-1].set_cell(scale * atoms.cell.array, scale_atoms=True)
    energies = potential.predict(path).energies
    lowest = energies[scales > 0.9].argmin()
    return (np.diff(energies[lowest:][scales[lowest:] >= 0.45 * scales[lowest]]) > 0).all()


warnings.simplefilter("ignore")
for name in SETS:
    for model in sorted(FOLDER.glob(f"{name}-default-*.safetensors")):
        potential, images = atomnn.load(model).to(dtype="float64"), atomnn.read(data(name, "train"))
        shortest = shortest_distances(Reader().labelled_frames(images), potential.cutoff)
        rising, guarded = np.array(list(dimers(potential, shortest))).T
        # Ten frames from the lowest energy to the highest, so liquids and surfaces too.
        periodic = sorted((a for a in images if a.pbc.all()), key=lambda a: a.get_potential_energy() / len(a))
        cells = [crystal_rises(potential, atoms) for atoms in periodic[:: len(periodic) // 10 + 1]]
        print(
            f"{model.stem:22}dimers: {rising.sum()} of {len(rising)} rise, {guarded.sum()} are guarded; "
            f"cells: {sum(cells)} of {len(cells)} rise"
        )
