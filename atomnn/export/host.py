"""The LAMMPS that calls an ML-IAP pair style, asked for what ML-IAP does not pass on."""

import ctypes
from itertools import dropwhile
from typing import Any

import numpy as np

from atomnn.errors import InputError

DYNAMICS, MINIMIZATION = 1, 2  # What `Host.activity` can be, besides 0
_WORD = ctypes.sizeof(ctypes.c_void_p)
# In the class LAMMPS: the place of `modify`, and a number of bytes that holds every member that `Pointers` refers to
_MODIFY, _REACH = 10, 32 * _WORD


class Host:
    """`style` is a pair style that LAMMPS has loaded."""

    def __init__(self, style: Any) -> None:
        self._handle, self._library = ctypes.c_void_p(_instance(style)), ctypes.CDLL(None)
        self._library.lammps_extract_global.restype = self._library.lammps_extract_atom.restype = ctypes.c_void_p
        self._library.lammps_get_thermo.restype = ctypes.c_double
        is_wide = self._library.lammps_extract_setting(self._handle, b"bigint") == 8
        self._step = (ctypes.c_int64 if is_wide else ctypes.c_int32).from_address(self._global(b"ntimestep"))

    @property
    def step(self) -> int:
        return self._step.value

    @property
    def activity(self) -> int:
        return int(self._library.lammps_is_running(self._handle))

    @property
    def elapsed(self) -> int:
        """Steps since the run began. There must be an activity."""
        return int(self._library.lammps_get_thermo(self._handle, b"elapsed"))

    @property
    def units(self) -> str:
        return ctypes.string_at(self._global(b"units")).decode()

    def masses(self) -> np.ndarray:
        """[types]; empty if only each atom has a mass."""
        address, n_types = self._of_atoms(b"mass"), self._library.lammps_extract_setting(self._handle, b"ntypes")
        return np.array((ctypes.c_double * (n_types + 1)).from_address(address)[1:] if address else [])

    def types(self) -> np.ndarray:
        """Of this rank's atoms, counted from 0."""
        n_atoms = self._library.lammps_extract_setting(self._handle, b"nlocal")
        return np.ctypeslib.as_array((ctypes.c_int * n_atoms).from_address(self._of_atoms(b"type"))) - 1

    def compute_styles(self) -> list[str]:
        """The C library tells only the IDs, so this calls `Modify::get_compute_list`, which returns a C++ vector."""
        lammps, get_list = self._handle.value or 0, self._library["_ZN9LAMMPS_NS6Modify16get_compute_listEv"]
        get_list.argtypes, get_list.restype = [ctypes.c_void_p], ctypes.c_void_p
        begin, end = _words(get_list(_words(lammps, _MODIFY + 1)[_MODIFY]), 2)
        styles = []
        for compute in _words(begin, (end - begin) // _WORD):
            # After its table of methods and its references into the LAMMPS, a compute has its ID and its style.
            _, style, *_ = dropwhile(lambda word: lammps <= word < lammps + _REACH, _words(compute, 40)[1:])
            styles.append(ctypes.string_at(style).decode())
        return styles

    def _global(self, name: bytes) -> int:
        return int(self._library.lammps_extract_global(self._handle, name))

    def _of_atoms(self, name: bytes) -> int:
        return int(self._library.lammps_extract_atom(self._handle, name) or 0)


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))


def _instance(style: Any) -> int:
    """The address of the LAMMPS, which ML-IAP offers in no other way. Each layout is checked before it is followed.

    LAMMPS gives the style an `interface`, which holds a C++ model, a descriptor and the style. The model starts as the
    class `Pointers` does: with its table of methods, the LAMMPS, and references to the first members of that LAMMPS.
    """
    interface, start = style.interface, object.__basicsize__
    if type(interface).__basicsize__ == start + 3 * _WORD:
        model, _, held = _words(id(interface) + start, 3)
        if model and held == id(style):
            _, lammps, first, second = _words(model, 4)
            if (first, second) == (lammps, lammps + _WORD):
                return lammps
    raise InputError("this LAMMPS does not let ML-IAP check its units; use atomnn export --to native")
