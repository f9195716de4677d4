import pytest

from atomnn.learning.stopping import reason_to_stop
from atomnn.learning.verdict import concerns
from atomnn.options import Learning

OPTIONS = Learning.checked({})


def rounds(forces, frames=8, gains=None):
    errors = [{"all": {"force": force, "size": 1.0, "frames": frames}} for force in forces]
    gains = gains or [1] * len(forces)
    return [{"errors": errors[k], "legs": [], "spent": 16 * (k + 2), "gain": gains[k]} for k in range(len(forces))]


@pytest.mark.parametrize(
    ("forces", "frames", "stops"), [([0.02, 0.005], 4, True), ([3.0, 0.005], 4, False), ([0.005, 0.005], 1, False)]
)
def test_a_few_easy_frames_do_not_stop_a_run(forces, frames, stops):
    assert bool(reason_to_stop(rounds(forces, frames), OPTIONS)) == stops


@pytest.mark.parametrize(("gain", "stops"), [(0.05, True), (0.09, False)])
def test_it_stops_when_the_error_falls_by_less_than_seven_percent_at_100_labels(gain, stops):
    found = reason_to_stop(rounds([0.1] * 5, gains=[0.5, 0.4, 0.3, 0.2, gain]), OPTIONS)
    assert ("would not pay" in (found or "")) == stops


def test_one_fresh_label_confirms_nothing():
    assert not list(concerns(rounds([0.011])[0]["errors"], [], []))
    assert "too few" in next(concerns(rounds([0.011], 1)[0]["errors"], [], []))
