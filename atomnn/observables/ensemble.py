"""The mean and the spread of several models' results."""

from typing import Any

import numpy as np

_OWN = "problems", "notes", "verdicts"


def combined(members: list[dict[str, Any]]) -> dict[str, Any]:
    """The same keys, with means. `spread` has the standard deviations, and `members` each model's own result.

    A value that some model lacks has no mean, and a verdict or problem of any model holds for all.
    """
    if len(members) == 1:
        return members[0]
    values = [{key: value for key, value in member.items() if key not in _OWN} for member in members]
    found = _across(values, np.mean) | {"spread": _across(values, lambda x, axis: np.std(x, axis, ddof=1))}
    found["problems"] = {
        name: text if all(m["problems"].get(name) == text for m in members) else f"{text} (model {k + 1})"
        for k, member in enumerate(members)
        for name, text in member["problems"].items()
    }
    found["notes"] = list(dict.fromkeys(note for member in members for note in member["notes"]))
    if len(groups := dict.fromkeys(str(member.get("space_group")) for member in members)) > 1:
        found["notes"].append(f"The models relax to different space groups: {', '.join(groups)}.")
    for member in members:
        for name, verdict in member.get("verdicts", {}).items():
            if found.setdefault("verdicts", {}).get(name, "supported") == "supported":
                found["verdicts"][name] = verdict
    if found.get("phonons"):
        found["phonons"]["imaginary"] = [mode for member in members for mode in member["phonons"]["imaginary"]]
    if found.get("dynamics"):
        found["dynamics"]["fault"] = next(filter(None, (member["dynamics"]["fault"] for member in members)), None)
    return found | {"members": members}


def _across(values: list[Any], statistic: Any) -> Any:
    first = values[0]
    if all(isinstance(value, dict) for value in values):
        return {key: _across([v[key] for v in values], statistic) for key in first if all(key in v for v in values)}
    if all(isinstance(value, bool) for value in values):
        return all(values)
    if len({np.shape(value) for value in values}) == 1 and np.array(values).dtype.kind == "f":
        return statistic(values, 0).tolist()
    return first if all(value == first for value in values) else None
