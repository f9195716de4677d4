import sys
import threading
from contextlib import redirect_stderr

import pytest

from atomnn.base.streams import printing_to_stderr


def test_overlapping_blocks_divert_only_their_own_threads(capsys):
    before, entered, may_leave = sys.stdout, threading.Event(), threading.Event()

    def outlast():
        with printing_to_stderr():
            entered.set()
            may_leave.wait(60)
            print("other")

    other = threading.Thread(target=outlast)
    with printing_to_stderr():
        with printing_to_stderr():
            other.start()
            entered.wait(60)
        print("own")
    print("result")
    may_leave.set()
    other.join()
    assert sys.stdout is before
    assert capsys.readouterr() == ("result\n", "own\nother\n")


def test_an_error_leaves_the_stream_as_it_was():
    before = sys.stdout
    with pytest.raises(KeyError), printing_to_stderr():
        raise KeyError
    assert sys.stdout is before


def test_code_that_joins_its_two_streams_still_prints(capsys):
    with printing_to_stderr(), redirect_stderr(sys.stdout):
        print("joined", file=sys.stderr)
    assert capsys.readouterr() == ("", "joined\n")
