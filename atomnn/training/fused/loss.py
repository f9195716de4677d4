"""`Loss.compare` for one kind of label, as a kernel."""

import numpy as np

from atomnn.jit.launch import kernel


@kernel
def compare(
    predicted: np.ndarray,
    labels: tuple[np.ndarray, np.ndarray, np.ndarray],
    places: np.ndarray,
    weights: np.ndarray,
    numbers: tuple[int, int, float, float],
    sums: np.ndarray,
) -> None:
    """Set the frames' `sums` of `RunningErrors`. The predictions become the loss's derivatives.

    labels:  the table of `LabelRows`, and where each frame's rows start and how many they are
    weights: [frames, labels]
    numbers: the label's place, its `n_signed`, its limit and its factor
    """
    (table, starts, lengths), (kind, n_signed, limit, factor) = labels, numbers
    first, width = 0, predicted.shape[1]
    for place in places:
        penalties = squares = absolutes = 0.0
        for row in range(lengths[place]):
            own, label = predicted[first + row], table[starts[place] + row]
            for k in range(width):
                error = (own[k] - label[k]) * label[width]
                clipped = limit if error > limit else -limit if error < -limit else error
                penalties, squares = penalties + clipped * (2 * error - clipped), squares + error * error
                absolutes += abs(error)
                own[k] = 2 * factor * weights[place, kind] * clipped * label[width]
                if k < n_signed:
                    sums[place, -1, k] = error
        sums[place, kind, 0], sums[place, kind, 1], sums[place, kind, 2] = penalties, squares, absolutes
        first += lengths[place]
