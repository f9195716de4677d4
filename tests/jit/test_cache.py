import shutil

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from atomnn.jit.launch import kernel


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def compilations():
    """Of two kernels with two signatures each, made anew as in another process. Their answers must be right."""

    def double(x):
        return 2 * x

    def negate(x):
        return -x

    kernels = kernel(double), kernel(negate)
    assert [own(x) for own in kernels for x in (3, 0.25)] == [6, 0.5, -3, -0.25]
    return sum(own.stats.cache_misses.total() for own in kernels)


def flip_a_bit(paths):
    for path in paths:
        content = bytearray(path.read_bytes())
        content[np.random.default_rng(0).integers(len(content))] ^= 4
        path.write_bytes(content)


def swap(paths):
    for path, content in zip(paths[1:] + paths[:1], [path.read_bytes() for path in paths], strict=True):
        path.write_bytes(content)


DAMAGES = {
    "emptied": lambda paths: [path.write_bytes(b"") for path in paths],
    "truncated": lambda paths: [path.write_bytes(path.read_bytes()[:-40]) for path in paths],
    "zeroed": lambda paths: [path.write_bytes(bytes(path.stat().st_size)) for path in paths],
    "flipped": flip_a_bit,
    "swapped": swap,
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_compiled_again_and_mended(tmp_path, suffix, damage):
    assert compilations() == 4
    DAMAGES[damage](sorted(tmp_path.rglob(f"*.{suffix}")))
    assert [compilations(), compilations()] == [4, 0]


def test_an_index_that_points_at_the_code_of_another_signature_is_not_believed(tmp_path):
    def triple(x):
        return 3 * x

    def fresh():
        triple.__qualname__ = "triple"
        return kernel(triple)

    fresh()(1)
    (index,) = tmp_path.rglob("*.nbi")
    shutil.move(index, tmp_path / "earlier")
    fresh()(0.5)
    shutil.move(tmp_path / "earlier", index)
    again = fresh()
    assert (again(2), again.stats.cache_misses.total()) == (6, 1)


def test_a_full_disk_does_not_stop_a_kernel(monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert compilations() == 4
