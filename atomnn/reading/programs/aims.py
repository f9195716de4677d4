"""FHI-aims's output. ASE parses each job."""

import warnings
from collections.abc import Iterator

from ase import Atoms
from ase.io.aims import read_aims_output

from atomnn.reading.programs.jobs import Log
from atomnn.reading.source import Source, as_stream


def _steps(source: Source, job: str) -> Iterator[Atoms]:
    """A failed SCF ends the job, so it is always in the step that is left out."""
    if "| Electronic free energy" in job:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            images = read_aims_output(as_stream(job), slice(None), non_convergence_ok=True)
        yield from (atoms for atoms in images if atoms.calc.results.get("energy") is not None)


LOG = Log("Invoking FHI-aims", "Have a nice day", "Begin self-consistency loop: Re-initialization", 0, _steps)
