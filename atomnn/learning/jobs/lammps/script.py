"""A LAMMPS input with the files that it reads, and a copy that a student can run without touching the user's."""

import fnmatch
import glob
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from atomnn.errors import InputError

_LINE = re.compile(r'(?:""".*?"""|&[ \t\r]*\n|[^\n])+', re.DOTALL)
_CONTINUATION = re.compile(r"&[ \t\r]*\n")
_WORD = re.compile(r'"""(.*?)"""|"([^"]*)"|\'([^\']*)\'|#.*|([^\s#]+)', re.DOTALL)
_VARIABLE = re.compile(r"(\$\{\w+\}|\$\(.*\)|\$\w)")
_DIVERTED = r"pair_(?:style|modify|write)|kspace_(?:style|modify)|processors|quit|plugin\s+load\s[^#\n]*atomnn\w*\.so"
_NESTING, _INCLUDING = ("if", "run"), ("include", "jump")
_READING = *_INCLUDING, "read_data", "read_restart", "read_dump", "rerun", "molecule"
_DEFINING = "variable", "compute", "fix", "group", "region", "dump"
# Command -> the places of the files that it writes
_WRITING = {"dump": [5], "write_dump": [3], "restart": [2, 3], "log": [1]}
_WRITING |= {f"write_{what}": [1] for what in ("data", "restart", "coeff")}
_MOST_NAMES = 10_000  # That one word may stand for


def commands(text: str) -> Iterator[list[str]]:
    """The words of each, and of those that `if` and `run` hold in quotes."""
    for line in _LINE.findall(text):
        found = [match for match in _WORD.finditer(_CONTINUATION.sub("", line)) if match.lastindex]
        if words := [match[match.lastindex or 0] for match in found]:
            yield words
            for match, word in zip(found, words, strict=True):
                if words[0] in _NESTING and match[4] is None:
                    yield from commands(word)


def diverted(text: str) -> str:
    """With the plugin's command `atomnn_job` before each that would choose forces or ranks, or end with no result."""

    def divert(line: re.Match[str]) -> str:
        is_nesting = next(commands(line[0]), [""])[0] in _NESTING
        start = r"""(["'][\s&]*)""" if is_nesting else r"(\A\s*)"
        return re.sub(rf"{start}(?=(?:{_DIVERTED})\b)", r"\1atomnn_job ", line[0])

    return _LINE.sub(divert, text)


class Script:
    """Relative names are looked for beside the input, and then in the current folder."""

    def __init__(self, path: Path) -> None:
        self.path, self._roots = path, (path.parent, Path.cwd())
        self._texts, self._files, self._folders = dict[str, str](), dict[str, Path](), {"."}  # By relative name
        self._values, self._outputs = dict[str, list[str]](), set[str]()
        self._read(path.name, path)
        if not any(words[0] in ("read_data", "read_restart", "create_box", "include") for words in self._commands()):
            raise InputError(f"{path.name} is no LAMMPS input, since it makes no box")
        for words in self._commands():
            if words[0] == "units" and not re.search(r"^metal$|\$", units := " ".join(words[1:])):
                raise InputError(f"{path.name} has units {units}, but atomnn works in eV and Å, which is units metal")

    def identity(self) -> str:
        digest = hashlib.sha256(os.fsencode("\0".join(self._texts.values())))
        for name in sorted(self._files):
            with self._files[name].open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def find(self, name: str) -> Path | None:
        return next((root / name for root in self._roots if os.path.isfile(root / name)), None)

    def reads_from(self, folder: Path) -> bool:
        paths = [self.path, *filter(None, map(self.find, [*self._texts, *self._files]))]
        return any(path.resolve().is_relative_to(folder.resolve()) for path in paths)

    def may_make(self, error: str) -> bool:
        """Whether an error names something that another course of the run might have written or defined."""
        every = list(self._commands())
        has_branches = any(words[0] == "if" or (words[0] == "run" and "every" in words) for words in every)
        names = [words[1] for words in every if has_branches and words[0] in _DEFINING and len(words) > 1]
        names += self._outputs if "Cannot open" in error else []
        found = re.findall(r"(?:\b[vcf]_)?([^\s'\":]+)", error.partition("\n")[0])
        return any(fnmatch.filter(found, name) for name in names)

    def copy_to(self, folder: Path) -> Path:
        """The input's copy. It lies so deep in the folder that no name with `..` leads out."""
        depth = max(Path(name).parts.count("..") for name in (*self._outputs, *self._files, *self._texts))
        names = ["inner"] * depth + list(self.path.parent.resolve().parts[1:])
        folder = folder.joinpath(*names[len(names) - depth :])
        for name in sorted({*self._folders, *map(os.path.dirname, [*self._files, *self._texts])}):
            (folder / name).mkdir(parents=True, exist_ok=True)
        for name, source in self._files.items():
            shutil.copyfile(source, folder / name)
            (folder / name).chmod(source.stat().st_mode | 0o600)  # `shell` may run it.
        for name, text in self._texts.items():
            (folder / name).write_bytes(os.fsencode(diverted(text)))
        return folder / self.path.name

    def _commands(self) -> Iterator[list[str]]:
        return itertools.chain.from_iterable(map(commands, self._texts.values()))

    def _read(self, name: str, path: Path) -> None:
        try:
            self._texts[name] = os.fsdecode(path.read_bytes()).removeprefix("\ufeff")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        for words in commands(self._texts[name]):
            if words[0] == "variable" and len(words) > 3 and words[2] in ("index", "string", "world"):
                self._values.setdefault(words[1], []).extend([own for word in words[3:] for own in self._names(word)])
                if words[2] != "world":
                    continue
            outputs = _WRITING.get(words[0], [])
            if words[0] in ("print", "fix"):
                outputs = [k + 1 for k, word in enumerate(words) if word in ("file", "append")]
            for k, word in enumerate(words[1:], 1):
                if k in outputs:
                    self._will_write(word)
                elif words[0] not in (*_WRITING, "pair_style", "pair_coeff", "plugin"):
                    self._may_read(word, words[0] in _READING, words[0] in _INCLUDING and k == 1)

    def _names(self, word: str) -> list[str]:
        """What it may become. `*` stands for a variable whose values only LAMMPS knows."""
        parts = [
            self._values.get(part.strip("${}"), ["*"]) if k % 2 else [part]
            for k, part in enumerate(_VARIABLE.split(word))
        ]
        return ["".join(own) for own in itertools.islice(itertools.product(*parts), _MOST_NAMES)]

    def _matches(self, pattern: str) -> list[str]:
        pattern = "*".join(map(glob.escape, pattern.split("*")))
        return [name for root in self._roots for name in sorted(glob.glob(pattern, root_dir=root))]

    def _will_write(self, word: str) -> None:
        for name in self._names(word):
            if os.path.isabs(name) and not name.startswith("/dev/"):
                raise InputError(
                    f"{self.path.name} writes {name}, which every student's run would overwrite; give a relative name"
                )
            if not os.path.isabs(name):
                self._folders |= set(self._matches(os.path.join(os.path.dirname(name), ".")))
                self._outputs.add(name)

    def _may_read(self, word: str, is_name: bool, is_script: bool) -> None:
        for pattern in self._names(word):
            if os.path.isabs(pattern):
                continue
            for name in self._matches(pattern) if is_name else [pattern]:
                if name not in self._texts and (source := self.find(name)):
                    if is_script:
                        self._read(name, source)
                    else:
                        self._files[name] = source
