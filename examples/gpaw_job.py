"""One job of `atomnn learn --teacher files`, with GPAW. Run it in the job's folder, with a Python that has GPAW."""

import ase.io
from gpaw import GPAW, PW

atoms = ase.io.read("structure.xyz")
# A density, so that cells of any size get like k-points. These settings are quick, and too coarse for real work.
kpts = {"density": 1.2, "even": True}
atoms.calc = GPAW(mode=PW(300), xc="PBE", kpts=kpts, symmetry={"point_group": False}, txt="gpaw.txt")
atoms.get_forces()
atoms.get_stress()
atoms.write("output.traj")
