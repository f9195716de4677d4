"""From the header and tensors of any format version to those of the current one, a version at a time.

A step is history, so it uses no constant of today's code. It writes out the numbers that its version kept in the
source, and gives each new field or option the value that leaves that version's results as they were.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers, covalent_radii
from torch import Tensor

Header = dict[str, Any]
Tensors = dict[str, Tensor]


def _model_from_1(header: Header, tensors: Tensors) -> None:
    architecture = header["architecture"]
    architecture["lone_count"] = 0.5
    header["settings"]["early_stop"], header["training"]["epochs_planned"] = False, header["settings"]["epochs"]
    numbers = np.array([atomic_numbers[symbol] for symbol in architecture["elements"]])
    cutoff, ones = float(architecture["descriptor_settings"].get("cutoff") or 1), np.ones(len(numbers))
    shortest, radii = np.minimum(tensors["coverage.shortest"].numpy(), cutoff), covalent_radii[numbers]
    frozen = np.clip(0.7 * (radii[:, None] + radii), 0.75 * shortest, 0.9 * shortest)
    added = {
        "repulsion.numbers": numbers,
        "repulsion.cutoff": cutoff,
        "repulsion.onset": np.maximum(0.9 * shortest, frozen + 0.04 * shortest),
        "repulsion.frozen": frozen,
        "repulsion.crowding": 1.2 * float(tensors["coverage.crowding"]) + 1,
        "repulsion.frozen_scale": 0.9,
        "repulsion.screening": [[0.18175, 3.19980], [0.50986, 0.94229], [0.28022, 0.40290], [0.02817, 0.20162]],
        "repulsion.screening_length": 0.46850,
        "uncertainty.growth": 1.4 * ones,
        "uncertainty.novelty_offset": 0.1 * ones,
        "uncertainty.force_offset": 0.02 * ones,
        "uncertainty.packing_growth": 0 * ones,
        "packing.sizes": np.zeros((len(ones), len(ones))),
        "packing.centres": np.zeros((len(ones), 12, 6)),
        "packing.whitening": np.zeros((len(ones), 12, 6, 6)),
        "packing.highest": np.full((len(ones), 6), np.inf),
        **dict.fromkeys(["limits.packing", "limits.mean_novelty", "limits.mean_packing"], np.inf * ones),
        "limits.growth": 0 * ones,
        "limits.count": 0.6 * tensors["coverage.fewest"].numpy(),
    }
    tensors |= {name: torch.from_numpy(np.array(value)) for name, value in added.items()}
    for old, new in (("limit", "limits.novelty"), ("floor", "floor.start"), ("cushion", "floor.width")):
        tensors[new] = tensors.pop(f"uncertainty.{old}")


def _checkpoint_from_1(header: Header, tensors: Tensors) -> None:
    identity = header["identity"]
    if identity["descriptor"] == "density":
        defaults = {"n_radial": 8, "degree": 4, "n_power": 6, "n_cubic": 24, "cubic_degree": 4}
        identity["descriptor_settings"] = defaults | identity["descriptor_settings"]
    ((ranks, device, threads),) = re.findall(r"^(?:(\d+) ranks of )?(\w+) with (\d+) threads$", header["hardware"])
    header["hardware"] = {"ranks": int(ranks or 1), "device": device, "threads": int(threads)}
    # It did not note which frames it held out. None stands for its rule, `training.split.in_blocks`.
    header["split"] = {"held_out": None, "isolation": max(6.0, identity["cutoff"] or 0)}
    header["reading"], header["trainer"]["schedule"], identity["early_stop"] = {}, {}, False


def _model_from_2(header: Header, tensors: Tensors) -> None:
    header["settings"]["last_stage"] = 0.0


def _checkpoint_from_2(header: Header, tensors: Tensors) -> None:
    header["identity"]["last_stage"] = 0.0


def _model_from_3(header: Header, tensors: Tensors) -> None:
    header["settings"]["committee"] = 0


def _checkpoint_from_3(header: Header, tensors: Tensors) -> None:
    header["identity"]["committee"] = 0


def _model_from_4(header: Header, tensors: Tensors) -> None:
    header["states"] = None


def _unchanged(header: Header, tensors: Tensors) -> None:
    pass


_WITHOUT_CHARGES: dict[str, float | None] = {"electrostatics": False, "dielectric_constant": None}
_WITHOUT_CHARGES |= {"dipole_weight": 30.0, "born_weight": 0.1, "charge_weight": 0.0}


def _model_from_5(header: Header, tensors: Tensors) -> None:
    header["settings"] |= _WITHOUT_CHARGES


def _checkpoint_from_5(header: Header, tensors: Tensors) -> None:
    header["identity"] |= _WITHOUT_CHARGES | {"inputs": []}
    sums = tensors["tally"]  # Three kinds of label come before its last row.
    tensors["tally"] = torch.cat([sums[:, :3], sums.new_zeros(len(sums), 3, 3), sums[:, 3:]], 1)


# (kind, version) -> what turns it into the next version, in place
_STEPS: dict[tuple[str, int], Callable[[Header, Tensors], None]] = {
    ("model", 1): _model_from_1,
    ("checkpoint", 1): _checkpoint_from_1,
    ("model", 2): _model_from_2,
    ("checkpoint", 2): _checkpoint_from_2,
    ("model", 3): _model_from_3,
    ("checkpoint", 3): _checkpoint_from_3,
    ("model", 4): _model_from_4,
    ("checkpoint", 4): _unchanged,
    ("model", 5): _model_from_5,
    ("checkpoint", 5): _checkpoint_from_5,
}


def migrate(header: Header, tensors: Tensors, target: int) -> None:
    """In place. `format_version` goes on saying what the file has."""
    for version in range(header["format_version"], target):
        _STEPS[header["kind"], version](header, tensors)
