"""Every check in turn. Each gives the messages of what it finds."""

from collections.abc import Mapping, Sequence

from atomnn.errors import warn
from atomnn.geometry.frames import Frame
from atomnn.inspection import electric, geometry, labels, probe, wild


def check(parts: Mapping[str, Sequence[Frame]]) -> None:
    """Warn of what looks wrong. `parts` are sets that should share no frame, by the name that messages give them."""
    frames = [frame for part in parts.values() for frame in part]
    if not frames or frames[0].features is not None:
        return
    overlapping = geometry.overlaps(frames)
    crowd = [frame for frame in frames if not geometry.is_isolated(frame)]
    for messages in (
        geometry.repeats(parts),
        overlapping,
        wild.wild_forces(crowd),
        wild.wild_stresses(crowd),
        wild.zero_forces(crowd),
        labels.net_forces(crowd),
        labels.net_torques(crowd),
        labels.states(crowd),
        labels.far_energies(crowd),
        probe.disagreements(crowd),
        electric.wrong_dipoles(crowd),
        electric.wrong_born_charges(crowd),
    ):
        for message in messages:
            warn(message)
