"""Elastic constants and phonons of copper, from the model that train.py saves and from EMT, which labelled its data."""

from ase.build import bulk

import atomnn

found = atomnn.properties("runs/alloy.safetensors", bulk("Cu"), reference="emt", only=["elastic", "phonons"])
for name, own in (("model", found), ("EMT", found["reference"])):
    at_x = ", ".join(f"{frequency:.2f}" for frequency in own["phonons"]["points"]["X"])
    print(f"{name}: a = {own['lattice']['a']:.3f} Å, C11 = {own['elastic'][0][0]:.0f} GPa, at X {at_x} THz")
