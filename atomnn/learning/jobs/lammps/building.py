"""Finding the user's LAMMPS, and building the plugin that it runs the students with."""

import hashlib
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

from atomnn.engine.folding import plan_of, why_not_fused
from atomnn.errors import InputError
from atomnn.export import native
from atomnn.export.tables import key, packed
from atomnn.options import Learning
from atomnn.potential import Potential

_SOURCE = Path(__file__).with_name("plugin.cpp")
# From the program's folder: in an installation, in the wheel and its launcher, and in a source tree with CMake or make
_HEADERS = "../include/lammps", "include/lammps", "../lib/python*/site-packages/lammps/include/lammps", "../src", "."


class Lammps:
    def __init__(self, options: Learning) -> None:
        name = os.path.expanduser(options.lammps)
        if not (found := shutil.which(name)):
            raise InputError(f"the job is a LAMMPS input, but there is no program {name}; name yours with --lammps")
        self.program, self._shows_progress = Path(found).absolute(), options.progress
        folders = self.program.parent, self.program.resolve().parent
        headers = [path.parent for folder in folders for own in _HEADERS for path in folder.glob(f"{own}/pair.h")]
        headers = [Path(options.lammps_include).expanduser()] if options.lammps_include else headers
        if not headers or not (headers[0] / "pair.h").is_file():
            where = f"are not in {headers[0]}" if headers else "are not beside it"
            raise InputError(
                f"the students' pair style is built from the headers of {self.program}, which {where}; give its "
                "include/lammps or src folder with --lammps-include"
            )
        self._headers = headers[0].resolve()

    def prepare(self, student: Potential, folder: Path) -> tuple[Path, Path]:
        """The plugin and the student's numbers. Students of one size share a plugin, also after a resume."""
        if not (plan := plan_of(student.model)):
            raise InputError(f"the students have {why_not_fused(student.model)}, which LAMMPS's pair style cannot run")
        origin = f"{key(plan)}{self._headers}{self.program.resolve()}{self.program.stat().st_mtime}"
        folder = folder / hashlib.sha256(os.fsencode(origin) + _SOURCE.read_bytes()).hexdigest()[:16]
        if not (plugin := folder / "atomnnplugin.so").exists():
            self._check_packages()
            if self._shows_progress:
                print("Building the pair style for LAMMPS. The first time takes a minute or two.", file=sys.stderr)
            student.save(model := folder / "first.safetensors")
            with warnings.catch_warnings(action="ignore"):
                native.export(model, folder)
            shutil.copyfile(_SOURCE, folder / "plugin.cpp")
            native.build(folder, self._headers)
        (numbers := folder / "student.atomnn").write_bytes(packed(student, plan))
        return plugin, numbers

    def _check_packages(self) -> None:
        try:
            process = subprocess.run(
                [self.program, "-h"], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise InputError(f"cannot run {self.program}: {error.strerror}") from error
        _, is_lammps, packages = process.stdout.partition("Installed packages:")
        if not is_lammps:
            said = " ".join((process.stderr or process.stdout).split())[:300]
            raise InputError(f"{self.program} -h does not answer as LAMMPS does: {said or 'it prints nothing'}")
        if "PLUGIN" not in packages.split():
            raise InputError(f"{self.program} lacks the package PLUGIN, so it cannot load the students' pair style")
