"""The exceptions and warnings that atomnn raises, and the wording that messages share."""


class InputError(ValueError):
    """A fault in a file, a structure or an option. The message names the cause."""


class TrainingError(RuntimeError):
    """Training cannot go on, as when the loss turns NaN. The files written so far are intact."""


class AtomnnWarning(UserWarning):
    """The base of every warning about the data or a prediction."""


class ExtrapolationWarning(AtomnnWarning):
    """A prediction rests on something that the training data did not cover."""


def counted(count: int, noun: str) -> str:
    """For a message: "1 frame", "2 frames"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
