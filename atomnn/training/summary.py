"""What a run says of itself before its first epoch, and of its charges after the last."""

from typing import Any

from atomnn.errors import counted, listed
from atomnn.options import Options
from atomnn.training.data import TrainingData


def summary(options: Options, data: TrainingData, cutoff: float | None, n_ranks: int) -> list[str]:
    """Lines on the data, on the plan, and on the ranks if there are several."""
    shared = [_sharing(options, data, n_ranks)] if n_ranks > 1 else []
    told = (
        [f"The frames differ in their {listed(data.inputs)}, which the networks take as input."] if data.inputs else []
    )
    return [*data.facts, _summary(data), *told, _plan(options, data, cutoff), *shared]


def describe_charges(own: dict[str, Any]) -> str:
    """From `Potential.electrostatics`."""
    charges = ", ".join(f"{symbol} {round(charge, 2) + 0:+.2f}" for symbol, charge in own["charges"].items())
    text = f"Before any charge flows between neighbours, the elements have {charges}."
    if own["dielectric_constant"] == 1:
        return text
    doubt = ", which the data does not fix" * (not own["knows_long_range"])
    return f"{text} ε∞ is {own['dielectric_constant']:.2f}{doubt}."


def _summary(data: TrainingData) -> str:
    counts = {
        "energies": sum(frame.energy is not None for frame in data.training),
        "forces": sum(frame.forces is not None for frame in data.training),
        "stresses": sum(frame.stress is not None for frame in data.training),
        "dipoles": sum(frame.dipole is not None for frame in data.training),
        "Born charges": sum(frame.born is not None for frame in data.training),
        "charges": sum(frame.charges is not None for frame in data.training),
        "a weight": sum({frame.weight, *frame.label_weights} != {1} for frame in data.training),
    }
    labels = ", ".join(f"{count} with {name}" for name, count in counts.items() if count)
    lone = f" Isolated atoms: {', '.join(data.isolated_energies)}." if data.isolated_energies else ""
    return (
        f"Training on {counted(len(data.training), 'frame')} ({labels}), {sum(map(len, data.training))} atoms of "
        f"{', '.join(data.elements)}. Validating on {len(data.validation) or 'none'}.{lone}"
    )


def _plan(settings: Options, data: TrainingData, cutoff: float | None) -> str:
    assert settings.epochs is not None and settings.batch_size
    batch_size = min(settings.batch_size, len(data.training))
    plan = f"{counted(settings.epochs, 'epoch')} in batches of {counted(batch_size, 'frame')}"
    if cutoff is None:
        return f"{plan}."
    caveat = " No frame has forces, so the errors of the model's forces cannot be measured."
    return f"{plan}, with a cutoff of {cutoff:g} Å." + caveat * all(frame.forces is None for frame in data.training)


def _sharing(options: Options, data: TrainingData, n_ranks: int) -> str:
    assert options.batch_size
    frames = min(options.batch_size * options.accumulate, len(data.training))
    advice = " That leaves some of them idle; raise batch_size." * (frames < 2 * n_ranks)
    return f"{n_ranks} ranks share the {counted(frames, 'frame')} of each step.{advice}"
