"""Which epoch's weights a run keeps."""

import pytest
from support import train, with_results

import atomnn
from atomnn.training.loop import Trainer


@pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")
@pytest.mark.parametrize(("n_odd", "keeps_the_last"), [(1, True), (3, False)])
def test_one_odd_validation_frame_does_not_choose_an_early_epoch(images, n_odd, keeps_the_last, monkeypatch):
    """The odd frames' forces point the wrong way, so they get worse as the model learns."""
    monkeypatch.setattr(Trainer, "is_as_good", lambda _, later, earlier: later <= earlier)
    seen, held = images[:24], atomnn.read(images[24:])
    held[:n_odd] = [with_results(atoms.copy(), forces=-5 * atoms.get_forces()) for atoms in held[:n_odd]]
    record = train(seen, validation=held, epochs=40, batch_size=24, stress_offset=False).record
    assert (record["training"]["best_epoch"] > 30) == keeps_the_last
