import io
import sys

import pytest
from ase.build import molecule

from atomnn.cli import app


@pytest.fixture(params=["cp1252", "ascii"])
def narrow(request, cli, monkeypatch):
    """Runs a command on streams of that encoding, and returns its status and all that it printed."""

    def run(*arguments):
        stream = io.TextIOWrapper(io.BytesIO(), request.param, write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            patch.setattr(sys, "stderr", stream)
            status, *_ = cli(*arguments)
        return status, stream.buffer.getvalue().decode(request.param, "replace")

    return run


def test_units_and_names_that_the_encoding_lacks_are_spelt_out(narrow, tmp_path):
    molecule("N2").write(tmp_path / "n2.xyz")
    status, text = narrow("properties", "emt", "--structure", "n2.xyz")
    assert status == 0
    assert "cm\\u207b" in text
    status, text = narrow("inspect", "γ.xyz")
    assert status == 2
    assert "\\u03b3.xyz" in text


def test_the_help_of_every_command_is_printed(narrow):
    for command in app.registered_commands:
        status, text = narrow(command.callback.__name__, "--help")
        assert status == 0
        assert "Usage" in text
