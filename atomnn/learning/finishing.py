"""The end of a run: the long training, a last look at the model, and the report."""

import warnings
from typing import Any

from atomnn.errors import warn
from atomnn.learning import page, verdict
from atomnn.learning.checking import checks
from atomnn.learning.loop import Loop
from atomnn.learning.retraining import split
from atomnn.learning.stopping import compared
from atomnn.potential import Potential
from atomnn.report import write_report


def finish(loop: Loop, reason: str) -> Potential:
    """Write the results. The model's record says who taught it, why the run stopped, and what is not good enough."""
    ledger, options, state = loop.ledger, loop.options, loop.ledger.state
    loop.screen()
    loop.say(f"Stopping, since {reason}. Training on all the labels")
    training, validation = split(loop.given, labelled := ledger.labelled())
    student, said = loop.retrain(is_last=True)
    loop.student = student
    loop.say("Checking the model")
    legs, references = loop.explore(1).legs, loop.teachers_values()
    properties = [
        (check.measured.own_values(), references.get(place)) for place, check in checks(student, loop.systems, options)
    ]
    concerns = [*verdict.concerns(state["rounds"], legs, properties), *filter(None, [state.get("other_zero")])]
    bulk = [atoms for atoms in labelled if atoms.pbc.all()]
    if bulk and not any("stress" in atoms.calc.results for atoms in bulk):
        said.append("the teacher gave no stress, so volumes and elastic constants rest on its energies alone")
    summary = summarise(loop, reason, concerns)
    student.record["training"] |= summary

    model = ledger.folder / "model.safetensors"
    loop.write_labels()
    with warnings.catch_warnings(action="ignore"):
        parts = {"train": training, "validation": validation}
        sets = {name: compared(student, own, loop.given + labelled) for name, own in parts.items() if own}
    lead = list(page.sections(summary, state["rounds"], labelled, legs, properties))
    write_report(ledger.folder / "report.html", str(model), student, sets, [], said, lead)
    student.save(model)
    state["finished"] = True
    loop.adopt(student)  # A run with more labels goes on from it.
    for text in said:
        warn(text)
    return student


def summarise(loop: Loop, reason: str, concerns: list[str]) -> dict[str, Any]:
    """For the model's record."""
    ledger, options, fresh = loop.ledger, loop.options, loop.latest_errors().get("all", {})
    summary: dict[str, Any] = {"teacher": ledger.state["teacher"], "teacher_calls": len(ledger.jobs), "stopped": reason}
    summary |= {"temperature": list(options.temperature), "pressure": list(options.pressure), "concerns": concerns}
    summary["fresh_frames"] = {kind: own["frames"] for kind, own in loop.latest_errors().items() if kind != "all"}
    return (
        summary | {"set_aside": ledger.set_aside} | {f"fresh_{key}_rmse": fresh.get(key) for key in ("energy", "force")}
    )


def warn_of_concerns(potential: Potential) -> None:
    if concerns := (summary := potential.record["training"])["concerns"]:
        warn(f"the model is not good enough yet: {'; '.join(concerns)}. {page.advice(summary)}")
