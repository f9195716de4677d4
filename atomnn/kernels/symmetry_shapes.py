"""Symmetry functions as tables of numbers, in one form that covers both Behler's and ANI's.

Everywhere f(r) = cos²(π r / 2 r_c) within the cutoff, and 0 beyond it.
"""

from typing import NamedTuple

import numpy as np


class Radial(NamedTuple):
    """height · Σ_j exp(−η (r_j − shift)²) f(r_j), over the neighbours of one element.

    gaussians: [functions, 2] η and shift
    starts:    [elements] the first column of each neighbouring element
    """

    cutoff: float
    height: float
    gaussians: np.ndarray
    starts: np.ndarray


class Angular(NamedTuple):
    """Σ_{j<k} E · A(c) · R(u), over the pairs of neighbours of two elements, with c the cosine of their angle.

    A = 2 ((1 + p c + q √(1 − shrink² c²)) / 2)^ζ. With p = shrink · cos θ_s and q = sin θ_s the base is
    (1 + cos(θ − θ_s)) / 2, so no angle is ever computed.

    G4, `closed`:   E = f_j f_k f_jk   u = r_j² + r_k² + r_jk²   R = exp(−η u)
    G5:             E = f_j f_k        u = r_j² + r_k²           R = exp(−η u)
    ANI, `shifted`: E = f_j f_k        u = (r_j + r_k) / 2       R = exp(−η (u − shift)²)

    angles:    [distinct A, 3] p, q and ζ
    gaussians: [distinct R, 2] η and shift
    factors:   [functions, 2] each function's row in `angles` and in `gaussians`
    starts:    [elements, elements] the first column of each pair of neighbouring elements
    """

    cutoff: float
    closed: bool
    shifted: bool
    shrink: float
    angles: np.ndarray
    gaussians: np.ndarray
    factors: np.ndarray
    starts: np.ndarray


class Functions(NamedTuple):
    """All the columns of a descriptor. Column 0 is the smooth count of neighbours within the radial cutoff.

    The angular families have one cutoff.
    """

    n_features: int
    radial: Radial
    angular: tuple[Angular, ...]
