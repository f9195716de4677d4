"""The one scatter-sum."""

from collections.abc import Callable
from functools import cache

from torch import Tensor


@cache
def _extension() -> Callable[..., Tensor] | None:
    try:
        import torch_scatter
    except Exception:  # A build for another version of torch fails with OSError or RuntimeError.
        return None
    # Its segment_csr and segment_coo have wrong second derivatives, which force training needs.
    return torch_scatter.scatter_sum


def scatter_sum(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Add row `k` of `values` to row `index[k]` of a result with `size` rows."""
    if extension := _extension():
        return extension(values, index, dim=0, dim_size=size)
    index = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values.new_zeros(size, *values.shape[1:]).scatter_add_(0, index, values)
