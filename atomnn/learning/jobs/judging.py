"""Whether a student's answer to a job can be confirmed, and if not, why not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from ase import Atoms

from atomnn.errors import counted, listed
from atomnn.learning.jobs import estimates, picking, results
from atomnn.learning.jobs.estimates import Estimate, Record
from atomnn.learning.jobs.recording import Run
from atomnn.learning.ledger import Ledger
from atomnn.learning.retraining import has_absurd_forces
from atomnn.learning.stopping import FEWEST_FRESH
from atomnn.options import Learning
from atomnn.potential import Potential

_POOR, _GOOD_ANYWAY = 0.25, 0.05  # An error of the forces: over their size, and in eV/Å
_FRAMES_COMPARED = 12
_ALIKE, _STALLED, _PATIENCE = (
    3,
    5,
    100,
)  # Rounds that fail alike, rounds with no gain, and the labels before those count


@dataclass(frozen=True)
class Answer:
    """A student with its run, and the labels that it has not seen. Without `estimate`, nothing bounds its error."""

    student: Potential
    record: Record
    estimate: Estimate | None
    unseen: list[Atoms]
    concerns: list[str]


def is_good(errors: dict[str, dict[str, float]]) -> bool:
    """Whether a student met the forces of fresh labels. `errors` are as from `stopping.fresh_errors`."""
    return bool(errors) and errors["all"]["force"] <= max(_POOR * errors["all"]["size"], _GOOD_ANYWAY)


def why_more_would_not_help(
    records: Sequence[Record], cutoff: float | None, given_tolerance: float | None
) -> str | None:
    """From the records of the students that have been judged."""
    last, advice = (
        records[-_ALIKE:],
        f"If the result depends on atoms that are over {cutoff:g} Å apart, start anew with a longer cutoff",
    )
    if len(last) < _ALIKE:
        return None
    if all(own.get("lacks_a_label") for own in last):
        return f"that was so in {_ALIKE} rounds in a row. {advice}"
    shape = results.layout(last[0]["result"])
    if all("gaps" in own and not own["is_long"] and results.layout(own["result"]) == shape for own in last):
        gaps = np.array(list(map(estimates.energy_gap, last)))
        tolerance = estimates.tolerance(last[-1], np.zeros(1), given_tolerance)
        if (gaps.min(0) > np.maximum(tolerance, 0.9 * gaps.max(0))).any():
            return f"the student cannot meet the teacher's energies even on frames that it has learnt. {advice}"
    excess = [own.get("excess", np.inf) for own in records]
    if (
        records[-1]["labels"] >= _PATIENCE
        and len(excess) > _STALLED
        and min(excess[-_STALLED:]) >= 0.7 * min(excess[:-_STALLED])
    ):
        return f"it has hardly improved in the last {_STALLED} rounds"
    return None


def judge(
    students: tuple[Potential, Potential], records: Sequence[Record], later: Run, ledger: Ledger, options: Learning
) -> Answer:
    """The student of the last round, by that round's labels and the next student's run, which is the last record."""
    record, student, rounds = records[-2], students[0], ledger.state["rounds"]
    errors = rounds[-1].get("errors", {})
    labelled = {own.info["job"]: own for own in ledger.labelled() if not has_absurd_forces(own)}
    labelled = {k: own for k, own in labelled.items() if set(own.symbols) <= set(student.elements)}
    fresh = [own for own in labelled.values() if own.info["round"] == len(rounds)]
    fresh = [own for own in fresh if own.info["config_type"] in (picking.USED, picking.VISITED)]
    decisive = [labelled[k] for k in record["decisive"] if k in labelled]
    concerns = [f"the job did not finish: {record['problem']}"] if record["problem"] else []
    if len(fresh) < FEWEST_FRESH:
        concerns.append(f"{counted(len(fresh), 'fresh label')} of the job's frames cannot confirm anything")
    elif not is_good(errors):
        own = errors["all"]
        concerns.append(f"the forces were {1e3 * own['force']:.0f} meV/Å off, where they are {1e3 * own['size']:.0f}")
    record["lacks_a_label"] = not record["is_long"] and not all(k in labelled for k in record["decisive"])
    if record["lacks_a_label"]:
        concerns.append("the teacher gave no usable label for a frame that the result rests on")
    if unchecked := [key for key in record.get("electric", ()) if not any(key in own.calc.results for own in fresh)]:
        concerns.append(f"the job reads {listed(unchecked)}, for which the teacher gave no labels")
    if images := decisive if len(record["pairs"]) == len(results.flat(record["result"])) > 0 else fresh + decisive:
        _compare(students, record, images, later)
    if record["result"] is None and not record["problem"]:
        is_met = errors and errors["all"]["force"] < options.tolerance and not records[-1]["problem"]
        concerns += ["the forces are not yet within the tolerance"] * (not is_met)
    answer = Answer(student, record, None, fresh, concerns)
    return (
        answer
        if record["result"] is None or len(fresh) < FEWEST_FRESH or record["lacks_a_label"]
        else _with_estimate(answer, records, options.job_tolerance)
    )


def _compare(students: tuple[Potential, Potential], record: Record, images: list[Atoms], later: Run) -> None:
    """Note how far a student is from the teacher, and from the student that followed it."""
    labels = np.array([own.get_potential_energy() for own in images]), [own.get_forces() for own in images]
    both = [estimates.predictions(own, images) for own in students]
    record["misfit"], record["change"] = (estimates.distance(images, both[0], own) for own in (labels, both[1]))
    places = {own.info["job"]: k for k, own in enumerate(images)}
    gaps = np.zeros((2, len(results.flat(record["result"]))))
    misses = np.array([labels[0] - energies for energies, _ in both])
    for k, first, second in record["pairs"]:
        if first in places and second in places:
            gaps[:, k] = misses[:, places[first]] - misses[:, places[second]]
    record["gaps"] = gaps.tolist()
    # A few labels change a long run's frames far less than they change their own.
    others = picking.sane(later, later.sample[:_FRAMES_COMPARED], "") if record["is_long"] else []
    if others := [own for own in others if set(own.symbols) <= set(students[0].elements)]:
        record["change"] = estimates.distance(others, *(estimates.predictions(own, others) for own in students))


def _with_estimate(answer: Answer, records: Sequence[Record], given_tolerance: float | None) -> Answer:
    (record, later), concerns = records[-2:], list(answer.concerns)
    if (estimate := estimates.estimate(records, given_tolerance)) is None:
        reason = f"did not finish: {later['problem']}" if later["problem"] else "gave no result to compare with"
        return replace(answer, concerns=[*concerns, f"with the next student the job {reason}"])
    record["error"] = estimate.error.tolist()
    tolerance = estimates.tolerance(record, estimate.noise, given_tolerance)
    record["excess"] = float((estimate.error / tolerance.clip(1e-30)).max(initial=0))
    record["misses_energies"] = not concerns and bool((2 * estimates.energy_gap(record) > tolerance).any())
    values, others = results.flat(record["result"]), results.flat(later["result"])
    if (estimate.error > tolerance).any():
        k = int((estimate.error - tolerance).argmax())
        name = results.names(record["result"])[k]
        concerns.append(f"the error of {name}, {estimate.error[k]:.2g}, is above the tolerance of {tolerance[k]:.2g}")
    elif np.array_equal(values, others) and (values % 1).any() and not record["is_long"]:
        concerns.append(
            "the result was the same to the last digit with two students, so it seems not to come from the "
            "calculators; delete any cache of forces that the job reads"
        )
    return replace(answer, estimate=estimate, concerns=concerns)
