"""What a descriptor is: a fixed expansion of the pair vectors, then a contraction to features that may be trained."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from atomnn.base.process_group import SINGLE_PROCESS, ProcessGroup
from atomnn.base.validators import Check, within_limit
from atomnn.errors import InputError, listed
from atomnn.geometry.environments import Environments
from atomnn.kernels.reference.autodiff import Autodiff
from atomnn.kernels.shapes import Contraction

__all__ = ["Autodiff", "Batches", "Descriptor"]

Batches = Callable[[], Iterable[Environments]]


class Descriptor(nn.Module, ABC):
    """A subclass gives `defaults`, `n_features` and the three `expand` operations.

    The expansion has one row for each atom, or for each sublist, and no parameters, so training may keep it.
    Where there is a cutoff, feature 0 must be the smooth count of neighbours Σ_j (1 − r²/r_c²)². The model uses it to
    give a lone atom its own energy.

    A subclass with parameters also gives `contract`, most simply as an `Autodiff`.
    """

    # Name -> (default, check) of each setting. The settings are stored in the model, as JSON.
    defaults: ClassVar[dict[str, tuple[Any, Check]]]
    # Whether the expansion has a row for each sublist, and not for each atom.
    per_sublist: ClassVar[bool] = False
    # Added to each feature's variance, so that one that barely varies in training is not blown up.
    variance_floor: ClassVar[float] = 1e-3
    # The tensors that `inherit` hands down element by element. It copies any other whole.
    by_element: ClassVar[frozenset[str]] = frozenset({"mean", "scale"})

    mean: Tensor
    scale: Tensor

    def __init__(self, elements: Sequence[str], given: dict[str, Any]) -> None:
        super().__init__()
        if unknown := sorted(given.keys() - self.defaults.keys()):
            raise InputError(f"this descriptor has no setting {unknown[0]!r}; it has {', '.join(self.defaults)}")
        self.elements = tuple(elements)
        self.settings = {name: check(name, given.get(name, value)) for name, (value, check) in self.defaults.items()}
        within_limit("features", self.n_features, 10**5)
        self.register_buffer("mean", torch.zeros(len(elements), self.n_features))
        self.register_buffer("scale", torch.ones(len(elements), self.n_features))

    @property
    def reuses_expansion(self) -> bool:
        """Whether a dataset should store the expansion."""
        return True

    @property
    def cutoff(self) -> float | None:
        """None if the features do not come from positions. Then there are no forces."""
        return self.settings.get("cutoff")

    @property
    def triplet_cutoff(self) -> float | None:
        """Within which it sums over pairs of neighbours, if it does. A dataset then counts them ahead."""
        return None

    @property
    @abstractmethod
    def n_features(self) -> int:
        """Features for each atom."""

    @property
    def row_width(self) -> int:
        """Columns of the expansion."""
        return self.n_features

    @abstractmethod
    def expand(self, atoms: Environments) -> Tensor:
        """[rows, row_width]"""

    @abstractmethod
    def expand_vjp(self, atoms: Environments, cotangent: Tensor) -> Tensor:
        """[pairs, 3] the gradient of Σ cotangent · expansion with respect to the pair vectors."""

    @abstractmethod
    def expand_jvp(self, atoms: Environments, tangent: Tensor) -> Tensor:
        """[rows, row_width] the change in the expansion for a change in the pair vectors."""

    def rows(self, atoms: Environments) -> Tensor:
        """The expansion: the stored one, if there is one."""
        stored = atoms.sublist_rows if self.per_sublist else atoms.atom_rows
        return self.expand(atoms) if stored is None else stored

    def contract(self, atoms: Environments) -> Contraction:
        """The features, before standardisation. By default they are the rows themselves."""
        return _Regrouping(self.rows(atoms), atoms.order)

    def from_pairs(self, atoms: Environments) -> Contraction:
        """The features, with their derivatives with respect to the pair vectors. This is what the model calls."""
        return _Chain(self, atoms)

    def pair_weights(self) -> list[Tensor]:
        """Its parameters of shape [element, neighbour, l, k, channel], which SOAP rotates. Others take plain Adam."""
        return []

    def standardise(self, features: Tensor, species: Tensor) -> Tensor:
        """Centre and scale features by their element's statistics."""
        return (features - self.mean.index_select(0, species)) * self.scale.index_select(0, species)

    @torch.no_grad()
    def calibrate(self, batches: Batches, world: ProcessGroup = SINGLE_PROCESS) -> None:
        """Take the statistics of the training set, of which `batches` gives this rank's share."""
        sums = self.mean.new_zeros(2, *self.mean.shape, dtype=torch.float64)
        counts = sums.new_zeros(len(self.elements), 1)
        for atoms in batches():
            features, species = self.from_pairs(atoms).values.double(), atoms.species[atoms.order]
            sums.index_add_(1, species, torch.stack([features, features**2]))
            counts += counts.new_tensor(atoms.element_counts)[:, None]
        mean, square = world.total(sums) / world.total(counts).clamp(min=1)
        variance = (square - mean**2).clamp(min=0) + self.variance_floor
        self.mean.copy_(mean)
        # Without a floor, a feature that is constant to rounding is hidden from the network.
        self.scale.copy_(torch.where(variance > 1e-12 * square, variance.rsqrt(), 0))

    @torch.no_grad()
    def inherit(self, old: Self, rows: Tensor, places: Tensor) -> None:
        """After `calibrate`, give the elements at `places` the state of those at `rows` in a trained descriptor."""
        own, theirs = self.state_dict(), old.state_dict()
        whole = own.keys() - self.by_element
        # Nothing tells which entries of any other tensor belong to which element.
        if old.n_features != self.n_features or any(own[name].shape != theirs[name].shape for name in whole):
            new = listed([symbol for symbol in self.elements if symbol not in old.elements])
            raise InputError(f"the model to start from cannot learn {new}, since its features are tied to its elements")
        self.load_state_dict({name: theirs[name] for name in whole}, strict=False)
        self.mean[places], self.scale[places] = old.mean[rows].to(self.mean), old.scale[rows].to(self.scale)


class _Chain:
    """The expansion, and then the contraction."""

    def __init__(self, descriptor: Descriptor, atoms: Environments) -> None:
        self._descriptor, self._atoms, self._contraction = descriptor, atoms, descriptor.contract(atoms)
        self.values = self._contraction.values

    def vjp(self, cotangent: Tensor) -> Tensor:
        return self._descriptor.expand_vjp(self._atoms, self._contraction.vjp(cotangent))

    def jvp(self, tangent: Tensor) -> Tensor:
        return self._contraction.jvp(self._descriptor.expand_jvp(self._atoms, tangent))

    def backward(self, weight: Tensor, cotangent: Tensor | None) -> None:
        self._contraction.backward(weight, cotangent)


class _Regrouping:
    """The `Contraction` that only groups atoms by element."""

    def __init__(self, rows: Tensor, order: Tensor) -> None:
        self._order = order
        self.values = self.jvp(rows)

    def vjp(self, cotangent: Tensor) -> Tensor:
        return torch.empty_like(cotangent).index_copy_(0, self._order, cotangent)

    def jvp(self, tangent: Tensor) -> Tensor:
        return tangent.index_select(0, self._order)

    def backward(self, weight: Tensor, cotangent: Tensor | None) -> None:
        """There are no parameters."""
