"""Writing frames so that they read back with the same labels, whatever else they carry."""

import copy
import io
import itertools
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_properties
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixCartesian
from ase.data import chemical_symbols
from ase.io.extxyz import PROPERTY_NAME_MAP, key_val_dict_to_str, key_val_str_to_dict, save_calc_results
from ase.io.formats import get_compression, open_with_compression
from ase.io.trajectory import TrajectoryWriter
from ase.spacegroup import Spacegroup
from ase.stress import voigt_6_to_full_3x3_stress

from atomnn.base.files import PathLike
from atomnn.errors import InputError, listed, warn
from atomnn.reading.formats import SUFFIXES
from atomnn.reading.xyz_keys import COLUMNS, parse_comment

_MASKS = FixAtoms, FixCartesian  # The constraints that extended XYZ can hold
_SYMBOLS = np.array(chemical_symbols)
_NAME = re.compile(r"[\w.+-]+")
# By NumPy's kind of array: the column's type, and ASE's format for it
_FORMS = {"f": ("R", "%16.8f"), "i": ("I", "%8d"), "O": ("S", "%s"), "U": ("S", "%-2s"), "b": ("L", " %.1s")}


def output_format(path: PathLike) -> str:
    """ASE's name for the format of a file that is to hold labels."""
    name, compression = get_compression(str(path))
    kind = SUFFIXES.get(Path(name).suffix.lower())
    if kind is None or (compression and kind != "extxyz"):
        raise InputError(f"{path}: the output's name must end in .xyz, .extxyz, .xyz.gz or .traj")
    return kind


def write_frames(path: Path, images: Iterable[Atoms]) -> int:
    """In the format that the name asks for, and returns their number. The caller makes it atomic."""
    if output_format(path) == "traj":
        with TrajectoryWriter(path.absolute(), master=True) as trajectory:
            for atoms in images:
                image = atoms.copy()
                if atoms.calc is not None:
                    image.calc = SinglePointCalculator(image, **atoms.calc.results)
                trajectory.write(image)
            return len(trajectory)
    left_out: dict[str, None] = {}
    count = 0
    with io.TextIOWrapper(open_with_compression(str(path), "wb"), "utf-8") as file:
        for atoms in images:
            image, results = copy.copy(atoms), getattr(atoms.calc, "results", {})
            image.info = {key: v for key, value in atoms.info.items() if (v := _entry(key, value)) is not None}
            image.arrays = {key: array for key, array in atoms.arrays.items() if _is_column(key, array)}
            for before, after in ((atoms.info, image.info), (atoms.arrays, image.arrays)):
                left_out |= {repr(key): None for key in before if key not in after}
            left_out |= {type(own).__name__: None for own in atoms.constraints if not isinstance(own, _MASKS)}
            save_calc_results(image, calc_prefix="")
            if "stress" in results and np.shape(results["stress"]) == (6,):
                image.info["stress"] = voigt_6_to_full_3x3_stress(results["stress"])
            file.write(_as_text(image))
            count += 1
    if left_out:
        warn(f"extended XYZ cannot hold {listed(list(left_out))}, so the frames are written without those entries")
    return count


def _as_text(atoms: Atoms) -> str:
    """What ASE's `write_xyz` gives. That builds a record array first, which is most of the cost of a small frame."""
    arrays = {"symbols": _SYMBOLS[atoms.numbers], "positions": atoms.positions}
    arrays |= _move_mask(atoms) | {name: array for name, array in atoms.arrays.items() if name != "numbers"}
    properties, forms, columns = [], [], []
    for name, array in arrays.items():
        (kind, form), own = _FORMS[array.dtype.kind], array.reshape(len(atoms), -1).T.tolist()
        properties.append(f"{PROPERTY_NAME_MAP.get(name, name)}:{kind}:{len(own)}")
        forms += [form] * len(own)
        columns += own
    cell, row = atoms.cell.array.ravel().tolist(), " ".join(forms) + "\n"
    lattice = f'Lattice="{" ".join(map(str, cell))}" ' if any(cell) else ""
    info = atoms.info | {"pbc": " ".join("FT"[flag] for flag in atoms.pbc.tolist())}
    entries = " ".join(itertools.starmap(_spelt, info.items()))
    rows = "".join(map(row.__mod__, zip(*columns, strict=True)))
    return f"{len(atoms)}\n{lattice}Properties={':'.join(properties)} {entries}\n{rows}"


def _spelt(key: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{_recurring(key, '0')[:-1]}{value}"
    return _recurring(key, value) if isinstance(value, str) else key_val_dict_to_str({key: value})


@lru_cache(256)
def _recurring(key: str, text: str) -> str:
    return key_val_dict_to_str({key: text})


def _move_mask(atoms: Atoms) -> dict[str, np.ndarray]:
    """The column of that name, if anything is fixed."""
    fixed = [own for own in atoms.constraints if isinstance(own, _MASKS)]
    if not fixed:
        return {}
    free = np.ones((len(atoms), 3), bool)
    for constraint in fixed:
        free[constraint.index] &= ~constraint.mask if isinstance(constraint, FixCartesian) else False
    by_axis = any(isinstance(constraint, FixCartesian) for constraint in fixed)
    return {} if free.all() else {"move_mask": free if by_axis else free[:, 0]}


def _entry(key: Any, value: Any) -> Any:
    """What to give ASE for an entry of `info`, or None if no spelling reads back.

    ASE writes text as it is, so that an empty string or a backslash swallows the next key. Its JSON form can hold any.
    """
    if not isinstance(key, str) or not _reads_back(key, "1", "1"):
        return None
    if isinstance(value, float):
        return value
    is_vector = isinstance(value, np.ndarray) and value.dtype.kind in "ifb" and value.ndim < 2 and value.size > 0
    if is_vector or isinstance(value, Real | np.bool_ | Spacegroup):
        return value
    if key in all_properties:  # ASE hands these to a calculator, which takes only numbers.
        return value if _are_numbers(value) else None
    if isinstance(value, str) and _reads_back(key, value, value):
        return value
    text = "_JSON " + json.dumps(value, skipkeys=True, default=_plain).replace("\\", "\\\\")
    return text if _reads_back(key, text, None) else None


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _are_numbers(values: Any) -> bool:
    return {isinstance(value, Real) for value in np.asarray(values, object).flat} == {True}


@lru_cache(1024)
def _reads_back(key: str, text: str, expected: str | None) -> bool:
    """Whether this entry leaves the next one whole, and has the value expected."""
    line = key_val_dict_to_str({key: text, "_next": 1})
    try:
        by_ase, by_atomnn = key_val_str_to_dict(line), parse_comment(line)
    except (ValueError, IndexError):
        return False
    whole = line.isprintable() and [*by_ase, "Properties"] == list(by_atomnn) == [key, "_next", "Properties"]
    return whole and (expected is None or str(by_ase[key]) == str(by_atomnn[key]) == expected)


def _is_column(name: str, array: np.ndarray) -> bool:
    if name in ("numbers", "positions"):
        return True
    if not _NAME.fullmatch(name) or name.lower() in COLUMNS or array.ndim > 2 or not array.size:
        return False
    if array.dtype.kind in "OU" and name not in all_properties:
        return all(len(str(word).split()) == 1 and str(word).isprintable() for word in array.flat)
    return array.dtype.kind in "fib"
