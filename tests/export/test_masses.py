"""The rule for elements in the wrong order, on the cases that the native pair style meets in LAMMPS."""

from contextlib import nullcontext

import numpy as np
import pytest
from in_lammps import MASSES

from atomnn.errors import InputError
from atomnn.export.masses import check_masses


@pytest.mark.parametrize(("elements", "masses", "message"), MASSES)
def test_only_masses_that_prove_a_wrong_order_are_refused(elements, masses, message):
    with pytest.raises(InputError, match=message) if message else nullcontext():
        check_masses(["C", "N", "Ni"], dict(enumerate(elements.split())), np.array(masses))
