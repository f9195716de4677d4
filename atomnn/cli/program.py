"""The program around the commands: its signals, its warnings and its exit status."""

import signal
import sys
import warnings

from atomnn.cli.commands import app
from atomnn.cli.terminal import escape_what_streams_lack, fail, show
from atomnn.errors import InputError, TrainingError, printable


def main() -> None:
    """Run a command. A fault in the input exits with status 2, and a failed run with status 1."""
    escape_what_streams_lack()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.showwarning = lambda message, *_, **__: show(f"warning: {printable(str(message))}", file=sys.stderr)
    try:
        app(prog_name="atomnn")
    except InputError as error:
        fail(f"error: {error}", 2)
    except TrainingError as error:
        fail(f"error: {error}", 1)
    except OSError as error:
        fail(f"error: cannot write {error.filename or 'the output'}: {error.strerror}; earlier files are intact", 1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # torchrun may send it while the interpreter shuts down.
