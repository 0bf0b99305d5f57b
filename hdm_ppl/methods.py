"""Methods as objects, to set their options: `smooth(system, y, methods.Gibbs(sweeps=3000))`."""

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.ep import EP
from hdm_ppl.inference.exact import Exact
from hdm_ppl.inference.factored import Factored
from hdm_ppl.inference.generic import NUTS, SVI
from hdm_ppl.inference.gibbs import Gibbs
from hdm_ppl.inference.kim import Kim
from hdm_ppl.inference.learning.generic import NUTSFit, SVIFit
from hdm_ppl.inference.learning.gibbs import GibbsFit
from hdm_ppl.inference.learning.marginal import MarginalFit
from hdm_ppl.inference.learning.vem import VEM, AutoFit
from hdm_ppl.inference.mixture import Mixture
from hdm_ppl.inference.structured import Structured

__all__ = [
    "EP",
    "NUTS",
    "SVI",
    "VEM",
    "Auto",
    "AutoFit",
    "Exact",
    "Factored",
    "Gibbs",
    "GibbsFit",
    "Kim",
    "MarginalFit",
    "Mixture",
    "NUTSFit",
    "SVIFit",
    "Structured",
]
