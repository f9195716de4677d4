"""The descriptor of a model whose user computes the features."""

from typing import Any, ClassVar, NoReturn

from atomnn.base.validators import Check, integer
from atomnn.descriptors.base import Descriptor
from atomnn.errors import InputError


class Given(Descriptor):
    """The rows come with the data, so there is nothing to expand and there are no forces."""

    defaults: ClassVar[dict[str, tuple[Any, Check]]] = {"n_features": (None, integer(1))}
    variance_floor = 0.0  # The features' unit is unknown.

    @property
    def n_features(self) -> int:
        return self.settings["n_features"]

    def expand(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError("this model takes precomputed features, and cannot use positions")

    expand_vjp = expand_jvp = expand
