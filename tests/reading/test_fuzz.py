"""Whatever is done to a file, it gives frames or an InputError. test_potentials.py does so for MTP and aenet."""

import contextlib
import re
import warnings

import numpy as np
import pytest
import test_logs as logs
import test_programs as programs

import atomnn

SAMPLES = {
    "a.xyz": '2\nLattice="5 0 0 0 5 0 0 0 5" pbc=T T F energy=-1.5 eV weight=2 '
    "Properties=species:S:1:pos:R:3:forces:R:3\nH 0 0 0 0.1 0 0\nH 1 0 0 -0.1 0 0\n",
    "input.data": "begin set=train\ncomment begin\natom 0 0 0 H 0 0 1 0 0\natom 1 0 0 H 0 0 -1 0 0\nenergy -1\nend\n",
    "ML_AB": programs.training_set([0]),
    "OUTCAR": programs.OUTCAR + programs.outcar_step(0),
    "pw.out": programs.QE + programs.qe_step(0) + programs.qe_step(1) + "JOB DONE\n",
    "cp2k.out": programs.CP2K,
    "g.log": logs.GAUSSIAN + logs.gaussian_step(0) + logs.GAUSSIAN_END,
    "orca.out": logs.ORCA + logs.orca_step(0) + logs.ORCA_END,
    "a.castep": logs.CASTEP + logs.castep_atoms(0) + logs.castep_energy(0) + logs.castep_forces(0) + logs.CASTEP_END,
    "a.dump": logs.dump(0),
}
WORDS = [b"", b"\n", b"nan", b"-1", b"1e999", b"99999999999", b"\xff\0", b'"', b"[", b"=", b"*" * 9, b" " * 3000]


def spoilt(content, random):
    parts = re.split(rb"(\s+)", content)
    for _ in range(random.integers(1, 4)):
        start = random.integers(len(parts) + 1)
        stop, kind = start + random.choice([0, 1, 1, 9, 999]), random.integers(3)
        parts[start:stop] = [[WORDS[random.integers(len(WORDS))]], [random.bytes(5)], 2 * parts[start:stop]][kind]
    return b"".join(parts)


@pytest.mark.parametrize("name", SAMPLES)
def test_any_damage_gives_frames_or_an_input_error(tmp_path, name):
    random, options = np.random.default_rng(0), {"elements": "H,He"}
    options |= {"energy_unit": "Ha", "length_unit": "Bohr"} if name == "input.data" else {}
    (path := tmp_path / name).write_text(SAMPLES[name])
    assert {"forces"} <= atomnn.read(path, **options)[0].calc.results.keys()
    for _ in range(150):
        path.write_bytes(spoilt(SAMPLES[name].encode(), random))
        with contextlib.suppress(atomnn.InputError), warnings.catch_warnings(action="ignore"):
            for atoms in atomnn.read(path, **options):
                assert np.isfinite(atoms.positions).all()
                assert not any(np.isinf(label).any() for label in atoms.calc.results.values())
