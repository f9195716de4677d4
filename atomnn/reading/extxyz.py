"""Extended XYZ: ASE reads each frame, after its ordinary variations are mended."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

from ase import Atoms
from ase.io.extxyz import key_val_str_to_dict, read_xyz

from atomnn.errors import InputError
from atomnn.geometry.frames import MAX_ATOMS
from atomnn.reading.keys import matters
from atomnn.reading.source import Source
from atomnn.reading.values import FORTRAN_EXPONENT, ends_inside_a_row, numbers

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
    r"""|(?<!\S)(?P<key>lattice|stress|virial)(?=\s*=)|(?P<stray>["'\[{])""",
    re.IGNORECASE,
)
_UNIT = r"(?:au|(?i:a\.u\.?|m?ev|ha|hartrees?|eh|ry|rydbergs?|kcal|kj|[gm]?pa|k?bar|bohr|nm))(?:[/_ ]mol\S*?|/\S+?)?"
# A key with its value, and any word after that which looks like a unit; or other quoted text, to pass over it
_ENTRY = re.compile(rf"""(?<!\S)([^\s="]+)\s*=\s*({_QUOTED}|\S+)(?: +[(\[]?({_UNIT})[)\]]?(?!\S)(?! *=))?|{_QUOTED}""")
_HELD = "\0"  # Before a key, hides it from ASE, which insists on 9 numbers and keeps one triangle of a stress.
COLUMNS = {"species": "species", "element": "species", "pos": "pos", "position": "pos", "positions": "pos", "z": "Z"}


def read_extxyz(source: Source) -> Iterator[Atoms]:
    """One frame at a time, because ASE stops without a word at a blank line between two."""
    index = 0
    with source.open() as lines:
        try:
            for header in filter(str.strip, lines):
                if not header.strip().isdecimal():
                    raise InputError(f"expected the number of atoms in UTF-8 text, got {header.strip()[:60]!r}")
                if (n_atoms := int(header)) > MAX_ATOMS:
                    raise InputError(f"it has {n_atoms} atoms, where the limit is {MAX_ATOMS}")
                body = list(itertools.islice(lines, n_atoms + 1))
                if any(row.strip().isdecimal() for row in body[1:-1]):
                    raise InputError(f"it has fewer atoms than the {n_atoms} that its first line announces")
                if len(body) <= n_atoms or ends_inside_a_row(body[1:]):
                    raise EOFError
                yield _frame(source, index, body[0], body[1:])
                index += 1
        except EOFError:  # Also that of a compressed file
            source.cut_off(index)


def _frame(source: Source, index: int, comment: str, rows: list[str]) -> Atoms:
    info = parse_comment(comment)
    held = {key.removeprefix(_HELD): info.pop(key) for key in list(info) if key.startswith(_HELD)}
    declared = sum(map(int, info["Properties"].split(":")[2::3]))
    widths = [len(row.split()) for row in rows] or [declared]
    if min(widths) < declared or min(widths) < max(widths):
        odd = next(k for k, width in enumerate(widths) if width != declared)
        raise InputError(f"the row of atom {odd} has {widths[odd]} columns, where Properties declares {declared}")
    if widths[0] > declared:
        source.doubt(f"only {declared} of the {widths[0]} columns are read, since Properties names no more", index)
    text = f"{len(rows)}\ncomment\n" + FORTRAN_EXPONENT.sub("e", "".join(rows))
    try:
        atoms = next(read_xyz(io.StringIO(text), 0, properties_parser=lambda _: info))
    except KeyError as error:
        raise InputError(f"{error} is not the symbol of an element; atomic numbers go in a column Z:I:1") from error
    atoms.info.update(held)
    return atoms


def parse_comment(line: str) -> dict[str, Any]:
    mended, values = _PARTS.sub(_mend, line), dict[str, str]()

    def with_unit(entry: re.Match[str]) -> str:
        key, value, unit = entry.groups()
        if not key or not matters(name := key.removeprefix(_HELD)):
            return entry[0]
        if values.setdefault(key, value) != value:
            raise InputError(f"{name} is given twice, as {values[key][:40]} and {value[:40]}")
        return f'{key}={value} {name}-units="{unit}"' if unit else entry[0]

    info = key_val_str_to_dict(_ENTRY.sub(with_unit, mended)) if line.strip(" =\t\n") else {}
    spelt = {key.lower(): key for key in info}
    if key := spelt.get(f"{_HELD}lattice"):
        info["Lattice"] = numbers(info.pop(key), (9,), "Lattice").reshape(3, 3).T
    if key := spelt.get("pbc"):
        flags = info.pop(key)
        # ASE would take any word that it does not know, "f f f" too, for true.
        words = str(flags).lower().strip("[]").replace(",", " ").split()
        if len(words) not in (1, 3) or not set(words) <= {"t", "true", "1", "f", "false", "0"}:
            raise InputError(f"pbc must be three of T and F, got {flags!r}")
        info["pbc"] = [word[0] in "t1" for word in words] * (3 // len(words))
    columns = str(info.pop(spelt.get("properties"), "species:S:1:pos:R:3")).split(":")
    columns[::3] = [COLUMNS.get(name.lower(), name) for name in columns[::3]]
    columns[1::3] = [kind.upper() for kind in columns[1::3]]
    if "pos" not in columns[::3] or not {"species", "Z", "symbols", "numbers"} & set(columns[::3]):
        raise InputError(f"Properties must name the columns species and pos, got {':'.join(columns)[:80]!r}")
    return info | {"Properties": ":".join(columns)}


def _mend(match: re.Match[str]) -> str:
    if match["empty"] is not None:  # ASE would take the next key for the value.
        return r'"_JSON \"\""'
    if match["matrix"]:
        return '"' + re.sub(r"[\[\]]", " ", match[0]) + '"'
    if match["bare"]:
        return f'"{match[0].strip()}"'
    if match["stray"] == '"' and "=" in match.string:
        raise InputError("a quotation mark in its second line is not closed")
    return match["quoted"] or match["closed"] or (_HELD if match["key"] else "\\") + match[0]
