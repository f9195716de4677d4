"""What a resumed run takes from its checkpoint's header, so that it does not depend on today's defaults."""

from dataclasses import fields, replace
from typing import Any

import torch

from atomnn.errors import InputError
from atomnn.options import Options


def as_before(options: Options, given: dict[str, Any], earlier: dict[str, Any], device: torch.device) -> Options:
    """With the `earlier` run's value for every setting that the user has not `given`. An empty header changes none."""
    if not earlier:
        return options
    saved, hardware = earlier["identity"] | earlier["reading"], earlier["hardware"]
    if saved["validation"] == "given" and "validation" not in given:
        raise InputError("the run had separate validation frames; to resume it, give them again as validation")
    if saved.pop("init") and "init" not in given:
        raise InputError("the run started from another model; to resume it, give that again as init")
    if hardware["device"] == device.type:
        saved["threads"] = min(hardware["threads"], torch.get_num_threads())
    else:
        del saved["max_atoms"]
    kept = {name: saved[name] for name in saved.keys() & {option.name for option in fields(Options)} - given.keys()}
    kept.pop("descriptor_settings", None)
    if given.get("descriptor", saved["descriptor"]) == saved["descriptor"]:
        asked = {"cutoff": options.cutoff} if "cutoff" in given else {}
        kept["descriptor_settings"] = saved["descriptor_settings"] | asked | (options.descriptor_settings or {})
    return replace(options, **kept)
