"""Crystallographic information files. ASE applies the symmetry, once the elements and the cell are certain."""

import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from ase import Atoms
from ase.cell import Cell
from ase.data import chemical_symbols
from ase.io.cif import CIFBlock, parse_cif

from atomnn.errors import InputError, listed
from atomnn.reading.source import Source

_SYMBOLS = frozenset([*chemical_symbols[1:], "D"])
_TYPES, _LABELS = "_atom_site_type_symbol", "_atom_site_label"


def read_cif(source: Source) -> Iterator[Atoms]:
    source.own_units = True
    with warnings.catch_warnings(record=True, action="always") as said:
        blocks = list(parse_cif(io.BytesIO(source.text().encode("latin-1", "replace"))))
    for warning in said:  # ASE leaves out a row that has too many values.
        if "Wrong number" in str(warning.message):
            raise InputError(f"a row of a loop does not fit its heading: {str(warning.message)[:200]}")
    for block in blocks:
        # In a CIF, ? is a value that is not known, and . one that does not apply.
        tags = {key: value for key, value in block.items() if value not in ("?", ".")}
        tags |= {key: [value] for key, value in tags.items() if key.startswith("_atom_site_") and np.isscalar(value)}
        if not tags.keys() & {"_atom_site_fract_x", "_atom_site_cartn_x"}:
            continue
        tags[_TYPES] = _elements(tags)
        _check_occupancies(tags)
        if "_atom_site_fract_x" in tags or tags.keys() & set(CIFBlock.cell_tags):
            tags |= _missing_angles(source, tags)
        yield CIFBlock(block.name, tags).get_atoms()


def _elements(tags: dict[str, Any]) -> list[str]:
    """Old files are in capitals, where ASE would read SI as sulphur. A label such as CA1 may be calcium or carbon."""
    is_typed = _TYPES in tags and not {"?", "."}.intersection(tags[_TYPES])
    if not is_typed and _LABELS not in tags:
        raise InputError(f"it has neither {_TYPES} nor {_LABELS}")
    names = list(map(str, tags[_TYPES if is_typed else _LABELS]))
    formula = {word.capitalize() for word in re.findall("[A-Za-z]+", str(tags.get("_chemical_formula_sum", "")))}
    formula = formula if formula <= _SYMBOLS else set()
    letters = {name: re.sub(r"^[^A-Za-z]*([A-Za-z]{0,2}).*", r"\1", name) for name in names}
    found = {}
    for name, own in letters.items():
        readings = [symbol for symbol in dict.fromkeys([own.capitalize(), own[:1].upper()]) if symbol in _SYMBOLS]
        if len(readings) > 1 and not is_typed and own != own.capitalize():
            readings = [symbol for symbol in readings if symbol in formula] or readings
            if len(readings) > 1 and (formula or readings[1] in letters.values()):
                raise InputError(f"the label {name!r} may be {' or '.join(readings)}; add a column {_TYPES}")
        if not readings:
            raise InputError(f"{name[:20]!r} is not the symbol of an element")
        found[name] = readings[0]
    return [found[name] for name in names]


def _check_occupancies(tags: dict[str, Any]) -> None:
    """ASE would fill each site with its commonest element."""
    shares = [1 if share in ("?", ".") else share for share in tags.get("_atom_site_occupancy", [])]
    if partial := [f"{name} {share:g}" for name, share in zip(tags[_TYPES], shares, strict=False) if share < 0.99]:
        raise InputError(f"some sites are only partly occupied ({listed(partial)}); give one ordered structure")
    if shares:
        tags["_atom_site_occupancy"] = shares


def _missing_angles(source: Source, tags: dict[str, Any]) -> dict[str, float]:
    """The CIF dictionary makes a missing angle 90°, but files also leave out those that the symmetry fixes."""
    missing = [key for key in CIFBlock.cell_tags if key not in tags]
    if lengths := [key for key in missing if "length" in key]:
        raise InputError(f"its cell lacks {listed(lengths)}")
    if not missing:
        return {}
    given = {float(tags[key]) for key in CIFBlock.cell_tags[3:] if key in tags}
    rotations = CIFBlock("", tags).get_spacegroup(True).get_rotations()

    def fits(angles: dict[str, float]) -> bool:
        cell = Cell.fromcellpar([(tags | angles)[key] for key in CIFBlock.cell_tags])
        metric = cell.array @ cell.array.T
        is_symmetric = np.allclose(rotations.transpose(0, 2, 1) @ metric @ rotations, metric, 0, 1e-3 * metric.max())
        return is_symmetric and np.isclose(cell.volume, tags.get("_cell_volume", cell.volume), 1e-3)

    right = dict.fromkeys(missing, 90.0)
    guesses = [right, *(dict.fromkeys(missing, angle) for angle in given - {90} if len(rotations) > 2)]
    guesses += [right | {"_cell_angle_gamma": 120.0}] * ("_cell_angle_gamma" in missing and len(rotations) > 2)
    for angles in filter(fits, guesses):
        if not any(fits(angles | {key: angles[key] - 5}) for key in missing):  # No other angle would do.
            return angles
    a, b, c = (tags[key] for key in CIFBlock.cell_tags[:3])
    may_be_hexagonal = "_cell_angle_gamma" in missing and a == b != c
    if given <= {90} and len(rotations) == 1 and not may_be_hexagonal and fits(right):
        source.warn(f"it lacks {listed(missing)}, so 90° is taken, as the CIF standard says")
        return right
    raise InputError(f"its cell lacks {listed(missing)}, and its symmetry does not determine what is missing")
