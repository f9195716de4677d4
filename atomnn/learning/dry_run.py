"""Finding out, before any label is paid for, whether the run would later fail on what it was given."""

import warnings
from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from atomnn.errors import InputError, listed
from atomnn.learning.input_files import structure_format
from atomnn.learning.retraining import KINDS, next_student
from atomnn.options import Learning, Options, Reading
from atomnn.potential import Potential
from atomnn.reading.labels import with_state
from atomnn.safeguards.states import States, formula, in_words

_SET_BY_LEARN = "output", "validation", "init", "resume", "overwrite", "distributed", "progress"
_MOST_FRAMES = 8


def check_options(options: Learning) -> None:
    """Those faults that show without the structures."""
    structure_format(options.structure_file)
    training = Options.checked(options.training or {})
    for name in options.training or {}:
        if name in _SET_BY_LEARN:
            raise InputError(f"learn sets {name} itself; take it out of the training options")
        if name in {option.name for option in fields(Reading)}:
            raise InputError(f"{name} is for reading files, so give it to learn itself and not as a training option")
    if training.epochs == 0:
        raise InputError("the training option epochs must be at least 1")
    if training.committee:
        raise InputError(
            "learn trains each model from the one before, which does not go with the training option committee; "
            "afterwards, train with it on the run's labels.xyz"
        )


def check_states(structures: Sequence[Atoms], given: Sequence[Atoms], init: Potential | None) -> None:
    """If the networks must be told the state, each structure must state its own, and `init` must take it."""
    explored, others = ([with_state(atoms, "a frame", None) for atoms in own] for own in (structures, given))
    states = States.of(explored + others)
    inputs = init.model.architecture.inputs if init else states.inputs()
    if init and not inputs:
        for name in dict.fromkeys(map(formula, explored)):
            if States({name: states.by_formula[name]}).inputs():
                raise InputError(
                    f"the structures and the data have {name} with {in_words(states.by_formula[name])}, which the "
                    "model to start from cannot tell apart; leave out init, and give its labels as data"
                )
    if inputs and (silent := [formula(frame) for frame in explored if not frame.state.stated()]):
        raise InputError(
            f"the structures and the data are in several states, {in_words(states.trained)}, and {silent[0]} states "
            "none; give it a charge and a multiplicity in atoms.info, or in a LAMMPS input as keywords of "
            "pair_style atomnn"
        )


def check_training(
    student: Potential | None, structures: Sequence[Atoms], given: Sequence[Atoms], options: Learning
) -> None:
    """Take a first and a later training, of one epoch on made-up labels. Only training knows all that it refuses."""
    training = options.training or {}
    known = {*KINDS, *(str(atoms.info.get("config_type")) for atoms in given)}
    if unknown := sorted((training.get("group_weights") or {}).keys() - known):
        raise InputError(f"group_weights names {unknown[0]!r}, but learn's frames are {listed(KINDS, len(KINDS))}")
    if not (structures and (training.keys() - {"epochs"} or options.cutoff)):
        return
    random, frames = np.random.default_rng(0), list[Atoms]()
    for atoms in [*structures[:: len(structures) // _MOST_FRAMES + 1]] * 2:
        frames.append(
            image := Atoms(atoms.numbers, random.normal(atoms.positions, 0.02), cell=atoms.cell, pbc=atoms.pbc)
        )
        forces, stress = atoms.positions - image.positions, np.zeros(6) if atoms.pbc.all() else None
        image.calc = SinglePointCalculator(image, energy=(forces**2).sum() / 2, forces=forces, stress=stress)
    briefly = replace(options, training=training | {"epochs": 1})
    with warnings.catch_warnings(action="ignore"):
        for _ in range(1 if student else 2):
            student, _ = next_student(student, frames, [], briefly, "interim", 0.1)
