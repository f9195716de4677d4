"""The states of charge and spin that a model was trained on. It knows no other.

A state here is a pair of the charge and the multiplicity. The multiplicity is `LOWEST` if it is the lowest that the
electrons allow, so that water and the OH radical are in the same state.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from ase.formula import Formula
from ase.symbols import Symbols

from atomnn.errors import InputError, listed
from atomnn.geometry.frames import UNSTATED, Frame, State
from atomnn.inspection.geometry import is_isolated

LOWEST = 0.0
NEUTRAL = 0.0, LOWEST
Pair = tuple[float, float]
_OTHER_SIZE = 1.5  # The ratio of two numbers of atoms


@dataclass(frozen=True)
class States:
    """by_formula: the states in which each composition was trained
    of_lone:    the multiplicity of each lone atom whose energy the model has, if its frame stated one
    """

    by_formula: dict[str, frozenset[Pair]]
    of_lone: dict[str, float] = field(default_factory=dict)
    trained: frozenset[Pair] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "trained", frozenset().union(*self.by_formula.values()))

    @classmethod
    def of(cls, frames: Iterable[Frame], of_lone: dict[str, float] | None = None) -> Self:
        """A frame that states nothing is neutral and in the lowest spin.

        Initial moments are only a guess. They count where all frames of a molecule agree on them, as those of O2 do.
        """
        states: dict[str, set[Pair]] = {}
        guesses: dict[tuple[str, float], set[float]] = {}
        for frame in frames:
            name, (charge, multiplicity) = formula(frame), _pair(frame, frame.multiplicity)
            if frame.state.multiplicity is None:
                guesses.setdefault((name, charge), set()).add(multiplicity)
            else:
                states.setdefault(name, set()).add((charge, multiplicity))
        for (name, charge), own in guesses.items():
            states.setdefault(name, set()).add((charge, own.pop() if len(own) == 1 else LOWEST))
        return cls({name: frozenset(own) for name, own in states.items()}, of_lone or {})

    def updated(self, newer: "States") -> "States":
        """After fine-tuning, a composition is in the states of its newer frames."""
        return States(self.by_formula | newer.by_formula, self.of_lone | newer.of_lone)

    def inputs(self) -> list[str]:
        """Those of `FRAME_INPUTS` that the networks need, since the compositions do not tell them.

        They tell the charge if that is a sum over the elements, as it is for H₃O⁺, H₂O and OH⁻.
        """
        rows = [(Formula(name).count(), charge) for name, own in self.by_formula.items() for charge, _ in own]
        needs_charge = False
        if len({charge for _, charge in rows}) > 1:
            symbols = sorted({symbol for counts, _ in rows for symbol in counts})
            matrix = np.array([[*(counts.get(symbol, 0) for symbol in symbols), charge] for counts, charge in rows])
            needs_charge = np.linalg.matrix_rank(matrix) > np.linalg.matrix_rank(matrix[:, :-1])
        needs_spin = any(len(own) > len({charge for charge, _ in own}) for own in self.by_formula.values())
        return ["charge"] * bool(needs_charge) + ["multiplicity"] * needs_spin

    def _known(self, name: str, balanced: float | None) -> frozenset[Pair]:
        others = self.trained if balanced is None else frozenset((balanced, spin) for _, spin in self.trained)
        return self.by_formula.get(name, others)

    def with_charge(self, frame: Frame, balanced: float | None = None) -> Frame:
        """A frame that has passed `check`, with the charge of the state that it is taken to be in."""
        if frame.state.charge is not None or not any(charge for charge, _ in self.trained):
            return frame
        charges = {own[0] for own in self._known(formula(frame), balanced) if _fits(frame, own)}
        is_clear = len(charges) == 1 and not is_isolated(frame)
        return replace(frame, state=frame.state._replace(charge=charges.pop())) if is_clear else frame

    def check(self, frame: Frame, inputs: Sequence[str] = (), balanced: float | None = None) -> str | None:
        """Refuse a frame in a state that the model has not learnt. Returns a warning if it has learnt a blend.

        `inputs` are those of its networks. `balanced` is the only charge that it has for a new composition, if its
        elements' charges fix one: that of the ions and molecules that the frame is made of.
        """
        charge, multiplicity, _ = frame.state
        if frame.state == UNSTATED and len(self.trained) < 2:
            return None
        name, asked = formula(frame), _pair(frame, multiplicity)
        if is_isolated(frame):
            self._check_lone(frame, name)
            return None
        if balanced is not None and name not in self.by_formula:
            if charge not in (None, balanced):
                raise InputError(
                    f"{frame.name}: it states a charge of {charge:g}, but the ions and molecules that the model knows "
                    f"give these atoms a charge of {balanced:g}. Correct it in atoms.info, or train on this state"
                )
            asked = _pair(replace(frame, state=State(balanced)), multiplicity)
        known = self._known(name, balanced)
        fitting = {own for own in known if _fits(frame, own)}
        of_it = f" on {name}" * (known != self.trained and name in self.by_formula)
        if not fitting:
            stated = [f"a {key} of {value:g}" for key, value in frame.state.stated().items()]
            raise InputError(
                f"{frame.name}: it states {listed(stated)}, but the model was trained{of_it} only with "
                f"{in_words(known)}, and its result would be for that state. Train a model on frames in the state "
                "that you want. If this model's frames were in that state, put their charge and multiplicity in "
                "atoms.info and train again"
            )
        is_unclear = len(fitting) > 1 and (name in self.by_formula or asked not in fitting)
        if is_unclear or (inputs and (not frame.state.stated() or asked not in fitting)):
            raise InputError(
                f"{frame.name}: the model was trained{of_it} with {in_words(known)}; say which is meant, with "
                "charge and multiplicity in atoms.info"
            )
        if (asked[0] and "charge" in inputs) or (asked[1] != LOWEST and "multiplicity" in inputs):
            self._check_size(frame, asked)
        told = {(own[0] * ("charge" in inputs), own[1] * ("multiplicity" in inputs)) for own in known}
        if name in self.by_formula and len(told) < len(known):
            return (
                f"{name} was trained with {in_words(known)}. The model cannot tell those apart, so the result is a "
                "blend of them; train a new model on all of the frames, without init"
            )
        # Moments are no statement: data that states nothing of O2 is still of the triplet.
        guess = frame.state.of_moments
        if guess and guess > 2 and not any(_fits(replace(frame, state=State(charge, guess)), own) for own in fitting):
            return (
                f"the initial magnetic moments suggest a multiplicity of {guess:g}, but the model ignores them, and "
                f"its result is for the state of its training frames, which count as {in_words(fitting)}"
            )
        return None

    def _check_size(self, frame: Frame, state: Pair) -> None:
        """Each atom is told the state of the whole, so two radicals in one frame would each take all of it."""
        smallest, largest = self._sizes[state]
        if not smallest / _OTHER_SIZE <= len(frame) <= largest * _OTHER_SIZE:
            sizes = f"{smallest}" if smallest == largest else f"{smallest} to {largest}"
            raise InputError(
                f"{frame.name}: the model learnt {in_words([state])} on structures of {sizes} atoms. The charge or "
                f"spin of the whole means something else for {len(frame)}, so train on structures of about that size"
            )

    @cached_property
    def _sizes(self) -> dict[Pair, tuple[int, int]]:
        sizes = {name: len(Formula(name)) for name in self.by_formula}
        found = {
            state: [sizes[name] for name, own in self.by_formula.items() if state in own] for state in self.trained
        }
        return {state: (min(own), max(own)) for state, own in found.items()}

    def _check_lone(self, frame: Frame, symbol: str) -> None:
        charge, multiplicity, _ = frame.state
        if charge:
            raise InputError(f"{frame.name}: it is a lone ion, and a model has only the energies of neutral lone atoms")
        if multiplicity is not None and (known := self.of_lone.get(symbol, multiplicity)) != multiplicity:
            raise InputError(
                f"{frame.name}: it states a multiplicity of {multiplicity:g}, but the model has the energy of a lone "
                f"{symbol} atom only for a multiplicity of {known:g}"
            )

    def as_plain(self) -> dict[str, Any]:
        """For the header of a model's file."""
        trained = [
            {"charge": charge, "multiplicity": multiplicity or "lowest"}
            | {"formulas": sorted(name for name, own in self.by_formula.items() if (charge, multiplicity) in own)}
            for charge, multiplicity in sorted(self.trained)
        ]
        return {"trained": trained, "lone_multiplicities": dict(sorted(self.of_lone.items()))}

    @classmethod
    def from_plain(cls, entry: dict[str, Any]) -> Self:
        states: dict[str, set[Pair]] = {}
        for own in entry["trained"]:
            pair = float(own["charge"]), LOWEST if own["multiplicity"] == "lowest" else float(own["multiplicity"])
            for name in own["formulas"]:
                states.setdefault(name, set()).add(pair)
        return cls({name: frozenset(own) for name, own in states.items()}, dict(entry["lone_multiplicities"]))


def in_words(states: Iterable[Pair]) -> str:
    spins = {LOWEST: "the lowest spin"}
    return ", or ".join(f"charge {q:g} and {spins.get(m, f'multiplicity {m:g}')}" for q, m in sorted(states))


def formula(frame: Frame) -> str:
    return _formula(np.bincount(frame.numbers).tobytes())


@lru_cache(4096)
def _formula(counts: bytes) -> str:
    own = np.frombuffer(counts, np.intp)
    return Symbols(np.repeat(np.arange(len(own)), own)).get_chemical_formula()


def _fits(frame: Frame, state: Pair) -> bool:
    """Whether nothing that the frame states contradicts it."""
    charge, multiplicity, _ = frame.state
    charged = replace(frame, state=State(state[0]))
    return charge in (None, state[0]) and (multiplicity is None or _pair(charged, multiplicity) == state)


def _pair(frame: Frame, multiplicity: float | None) -> Pair:
    """A periodic cell with an odd number of electrons can still be unpolarised."""
    is_lowest = multiplicity in (None, frame.lowest_multiplicity) or (multiplicity == 1 and frame.pbc.any())
    return frame.state.charge or 0.0, LOWEST if is_lowest or multiplicity is None else multiplicity
