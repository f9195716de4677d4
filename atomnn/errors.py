"""The exceptions and warnings that atomnn raises."""


class InputError(ValueError):
    """A fault in a file, a structure or an option. The message names the cause."""


class TrainingError(RuntimeError):
    """Training cannot go on, as when the loss turns NaN. The files written so far are intact."""


class AtomnnWarning(UserWarning):
    """The base of every warning about the data or a prediction."""


class ExtrapolationWarning(AtomnnWarning):
    """A prediction rests on something that the training data did not cover."""
