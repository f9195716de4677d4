"""The end of a run: the record of what was checked, the model and the report."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.errors import counted, warn
from atomnn.learning import page, verdict
from atomnn.learning.loop import MenuLoop
from atomnn.learning.retraining import has_absurd_forces
from atomnn.learning.rounds import Rounds
from atomnn.learning.stopping import UNEXPLORED, at_the_core, compared
from atomnn.potential import Potential
from atomnn.reading import Reader
from atomnn.report import write_report
from atomnn.report.markup import Html


def finish(loop: MenuLoop, reason: str) -> Potential:
    """The model's record says who taught it, why the run stopped, and what is not good enough."""
    assert loop.student
    test, labelled, said = loop.test(), loop.ledger.labelled(), list(loop.state["final"]["warnings"])
    summary = summarise(loop, reason, list(verdict.concerns(test.errors, test.legs, test.properties)), test.errors)
    summary["compared"] = list(verdict.compared(test.properties))
    bulk = [atoms for atoms in labelled if atoms.pbc.all()]
    if bulk and not any("stress" in atoms.calc.results for atoms in bulk):
        said.append("the teacher gave no stress, so volumes and elastic constants rest on its energies alone")
    lead = list(page.sections(summary, loop.rounds, labelled, test.legs, test.properties))
    loop.student.record["training"] |= summary
    unseen = {atoms.info["job"] for atoms in test.unseen}
    return write_results(
        loop, loop.student, [a for a in labelled if a.info["job"] not in unseen], test.unseen, lead, said
    )


def summarise(loop: Rounds, reason: str, concerns: list[str], errors: dict[str, dict[str, float]]) -> dict[str, Any]:
    """For the model's record."""
    ledger, options = loop.ledger, loop.options
    summary: dict[str, Any] = {"teacher": ledger.state["teacher"], "teacher_calls": len(ledger.jobs), "stopped": reason}
    summary |= {"temperature": list(options.temperature), "pressure": list(options.pressure)}
    summary |= {"concerns": [*concerns, *filter(None, [ledger.state.get("other_zero")])], "set_aside": ledger.set_aside}
    summary["fresh_frames"] = {kind: own["frames"] for kind, own in errors.items() if kind != "all"}
    return summary | {f"fresh_{key}_rmse": errors.get("all", {}).get(key) for key in ("energy", "force")}


def write_results(
    loop: Rounds, student: Potential, seen: list[Atoms], unseen: list[Atoms], lead: list[Html], said: list[str]
) -> Potential:
    """`lead` opens the report, and `said` are training's warnings."""
    ledger, model = loop.ledger, loop.ledger.folder / "model.safetensors"
    _calibrate(student, [atoms for atoms in unseen if atoms.info["config_type"] not in UNEXPLORED])
    loop.write_labels()
    places = {atoms.info["job"]: k for k, atoms in enumerate(ledger.labelled(), len(loop.given))}
    seen = [own for own in seen if set(own.symbols) <= set(student.elements) and not has_absurd_forces(own)]
    with warnings.catch_warnings(action="ignore"):
        sets = {
            name: compared(student, given + own, [*range(len(given)), *(places[atoms.info["job"]] for atoms in own)])
            for name, given, own in (("train", loop.given, seen), ("validation", [], unseen))
            if given or own
        }
    student.record["errors"] = {name: asdict(*own.by_group(np.arange(len(own.frames)))) for name, own in sets.items()}
    write_report(ledger.folder / "report.html", str(model), student, sets, [], said, lead)
    student.save(model)
    ledger.state["finished"] = True
    ledger.save()
    for text in said:
        warn(text)
    return student


def _calibrate(student: Potential, unseen: Sequence[Atoms]) -> None:
    """Its stated errors rest on frames that it has learnt by heart, so they are scaled to those of the unseen ones."""
    if not unseen:
        return
    found, _ = student.predictor().predict(Reader().unlabelled_frames(unseen), 1)
    errors = np.vstack(found.forces) - np.vstack([at_the_core(atoms).get_forces() for atoms in unseen])  # type: ignore[arg-type]
    counts = np.isfinite(errors).all(1)
    stated = np.concatenate(found.force_uncertainties)[counts]  # type: ignore[arg-type]
    law = student.safeguards.uncertainty.scaled_to(errors[counts], stated, least=1)
    student.safeguards = replace(student.safeguards, uncertainty=law)
    student.record["training"]["uncertainty"] = f"calibrated on {counted(counts.sum(), 'validation atom')}"


def warn_of_concerns(potential: Potential) -> None:
    if concerns := (summary := potential.record["training"])["concerns"]:
        warn(f"the model is not good enough yet: {'; '.join(concerns)}. {page.advice(summary)}")
