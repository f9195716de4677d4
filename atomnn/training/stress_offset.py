"""A constant offset between the stress labels and the stress that the energies imply, such as Pulay stress."""

from dataclasses import replace

import numpy as np
from ase.units import GPa

from atomnn.geometry.frames import Frame
from atomnn.options import Options
from atomnn.training.dataset import Dataset
from atomnn.training.loss import RunningErrors

_PROBE_STEPS, _PROBE_SHARES = 800, (0.2, 0.6)  # The length of the probe, within these shares of the run
_FEWEST_STEPS = 150  # After a shorter probe, the model's own error would pass for an offset.
_SMALLEST = 0.2 * GPa
_DEVIATIONS = 2.0  # How far the offset must stand out from the frames' median deviation about it
_FEWEST_VOLUMES = 10
_VOLUME_STEP = 0.002  # Of ln(volume per atom), for two volumes to count as different


class StressOffset:
    """A network can bend its energy to meet wrong pressures at each volume, so the search comes before it sees any.

    The first epochs, the probe, learn from energies and forces alone. What the hydrostatic stress labels then have in
    common against the model is the offset, which is followed from there on. Without energies at many volumes only the
    stress can tell the pressure, so there is no probe and the labels are taken as they are.

    value:  eV/Å³ that are taken off the labels; 0 if there is no offset
    excess: [frames with stress] label less prediction, averaged over the second half of the probe
    """

    def __init__(self, dataset: Dataset, options: Options, n_steps: int) -> None:
        assert options.epochs is not None
        used = dataset.weighted
        self._frames = used[dataset.counts[used, 2] > 0]
        wanted = options.stress_offset and options.stress_weight and options.energy_weight
        possible = wanted and len(self._frames) >= _FEWEST_VOLUMES and _n_volumes(dataset, used) >= _FEWEST_VOLUMES
        least, most = _PROBE_SHARES
        share = np.clip(_PROBE_STEPS / max(n_steps, 1), 0 if options.early_stop else least, most)
        self.probe_epochs = int(share * options.epochs) if possible and share * n_steps >= _FEWEST_STEPS else 0
        self.value, self.excess = 0.0, np.zeros(len(self._frames))

    def update(self, epochs_done: int, metrics: RunningErrors) -> None:
        """Take in the errors of the epoch that has ended."""
        skipped = self.probe_epochs // 2
        if self.value:
            self.value -= float(np.median(metrics.hydrostatic_errors(self._frames)))
            if abs(self.value) < _SMALLEST:  # The probe's model was at fault, and not the labels.
                self.value = 0.0
        elif skipped < epochs_done <= self.probe_epochs:
            self.excess -= metrics.hydrostatic_errors(self._frames) / (self.probe_epochs - skipped)
            median = float(np.median(self.excess))
            limit = max(_SMALLEST, _DEVIATIONS * np.median(np.abs(self.excess - median)))
            if epochs_done == self.probe_epochs and abs(median) > limit:
                self.value = median


def _n_volumes(dataset: Dataset, frames: np.ndarray) -> int:
    """How many volumes the crystals with an energy have, apart from what their compositions explain."""
    frames = frames[(dataset.counts[frames, 0] > 0) & [dataset.frames[k].pbc.all() for k in frames]]
    fractions = dataset.compositions[frames] / dataset.sizes[frames, None]
    logs = np.log(dataset.volumes[frames] / dataset.sizes[frames])
    return len(np.unique((logs - fractions @ np.linalg.lstsq(fractions, logs)[0]) // _VOLUME_STEP))


def less_offset(frame: Frame, offset: float) -> Frame:
    """With the stress that training aims at."""
    if frame.stress is None:
        return frame
    return replace(frame, stress=frame.stress - offset * np.array([1, 1, 1, 0, 0, 0]))
