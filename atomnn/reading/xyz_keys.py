"""The second line of a frame of extended XYZ: ASE reads its keys, after their ordinary variations are mended."""

import copy
import re
from functools import lru_cache
from typing import Any

import numpy as np
from ase.io.extxyz import key_val_str_to_dict

from atomnn.errors import InputError
from atomnn.reading.keys import matters
from atomnn.reading.values import numbers

_TENSORS = "lattice", "stress", "virial"
_QUOTED = r'"(?:\\.|[^"\\])*"'
_WORD = r"(?:[-+]?\.?\d[-+.\dEeDd]*|(?i:t|f|true|false))"
# In turn: an empty value, a quoted one, nested brackets, other brackets, a list that lacks its quotes, a key
# that ASE treats in its own way, and a stray quote or bracket.
_PARTS = re.compile(
    r"""(?P<empty>(?<==)(?:""|'')(?!\S)|(?<=\w=)(?=\s+[\w-]+=))"""
    rf"""|(?P<quoted>{_QUOTED}|(?<==)'[^']*'|\\.)"""
    r"""|(?P<matrix>\[\s*\[[-+.,\w\s\[\]]{0,999}?\]\s*\])"""
    r"""|(?P<closed>\[[^\[\]=]*\]|\{[^{}=]*\})"""
    rf"""|(?<==)(?P<bare> *{_WORD}(?: +{_WORD}){{2,8}}(?!\S)(?! *=))"""
    rf"""|(?<!\S)(?P<key>{"|".join(_TENSORS)})(?=\s*=)|(?P<stray>["'\[{{])""",
    re.IGNORECASE,
)
_UNIT = r"(?:au|(?i:a\.u\.?|m?ev|ha|hartrees?|eh|ry|rydbergs?|kcal|kj|[gm]?pa|k?bar|bohr|nm))(?:[/_ ]mol\S*?|/\S+?)?"
# A key with its value, and any word after that which looks like a unit; or other quoted text, to pass over it
_ENTRY = re.compile(rf"""(?<!\S)([^\s="]+)\s*=\s*({_QUOTED}|\S+)(?: +[(\[]?({_UNIT})[)\]]?(?!\S)(?! *=))?|{_QUOTED}""")
_DECIMAL = r"-?[0-9]+\.[0-9]+(?:e[-+][0-9]+)?"
# An entry as ASE writes it, its key, and its value if that is one decimal number or several
_PLAIN = re.compile(
    rf"""((?!uid=)([a-z]\w*)=(?:({_DECIMAL})|"((?:{_DECIMAL} )+{_DECIMAL})"|"[\w .+-]+"|[\w:.+-]+))(?!\S)""",
    re.I | re.A,
)
_ALL_PLAIN = re.compile(rf"(?:(?>{_PLAIN.pattern})\s*)+", _PLAIN.flags)
HELD = "\0"  # Before a key, hides it from ASE, which insists on 9 numbers and keeps one triangle of a stress.
COLUMNS = {"species": "species", "element": "species", "pos": "pos", "position": "pos", "positions": "pos", "z": "Z"}


def parse_comment(line: str) -> dict[str, Any]:
    """The keys of a frame's second line, with `Properties` always among them."""
    entries = _PLAIN.findall(line) if _ALL_PLAIN.fullmatch(line) else []
    if not entries or len({key.lower() for _, key, _, _ in entries}) < len(entries):
        return _in_ases_terms(_parse(line))
    # These do not bear on each other, and all but the decimal numbers tend to recur in every frame.
    info: dict[str, Any] = {}
    for entry, key, one, several in entries:
        if one or several:
            name = HELD * (key.lower() in _TENSORS) + key
            info[name] = np.float64(one) if one else np.array(several.split(), np.float64)
        else:
            info |= {name: copy.copy(value) for name, value in _parse_recurring(entry).items()}
    return _in_ases_terms(info)


def _parse(line: str) -> dict[str, Any]:
    mended, values = _PARTS.sub(_mend, line), dict[str, str]()

    def with_unit(entry: re.Match[str]) -> str:
        key, value, unit = entry.groups()
        if not key or not matters(name := key.removeprefix(HELD)):
            return entry[0]
        if values.setdefault(key, value) != value:
            raise InputError(f"{name} is given twice, as {values[key][:40]} and {value[:40]}")
        return f'{key}={value} {name}-units="{unit}"' if unit else entry[0]

    return key_val_str_to_dict(_ENTRY.sub(with_unit, mended)) if line.strip(" =\t\n") else {}


_parse_recurring = lru_cache(256)(_parse)


def _in_ases_terms(info: dict[str, Any]) -> dict[str, Any]:
    spelt = {key.lower(): key for key in info}
    if key := spelt.get(f"{HELD}lattice"):
        info["Lattice"] = numbers(info.pop(key), (9,), "Lattice").reshape(3, 3).T
    if key := spelt.get("pbc"):
        flags = info.pop(key)
        # ASE would take any word that it does not know, "f f f" too, for true.
        words = str(flags).lower().strip("[]").replace(",", " ").split()
        if len(words) not in (1, 3) or not set(words) <= {"t", "true", "1", "f", "false", "0"}:
            raise InputError(f"pbc must be three of T and F, got {flags!r}")
        info["pbc"] = [word[0] in "t1" for word in words] * (3 // len(words))
    properties = _properties(str(info.pop(spelt.get("properties", ""), "species:S:1:pos:R:3")))
    return info | {"Properties": properties}


@lru_cache(64)
def _properties(given: str) -> str:
    columns = given.split(":")
    columns[::3] = [COLUMNS.get(name.lower(), name) for name in columns[::3]]
    columns[1::3] = [kind.upper() for kind in columns[1::3]]
    if "pos" not in columns[::3] or not {"species", "Z", "symbols", "numbers"} & set(columns[::3]):
        raise InputError(f"Properties must name the columns species and pos, got {':'.join(columns)[:80]!r}")
    return ":".join(columns)


def _mend(match: re.Match[str]) -> str:
    if match["empty"] is not None:  # ASE would take the next key for the value.
        return r'"_JSON \"\""'
    if match["matrix"]:
        return '"' + re.sub(r"[\[\]]", " ", match[0]) + '"'
    if match["bare"]:
        return f'"{match[0].strip()}"'
    if match["stray"] == '"' and "=" in match.string:
        raise InputError("a quotation mark in its second line is not closed")
    return match["quoted"] or match["closed"] or (HELD if match["key"] else "\\") + match[0]
