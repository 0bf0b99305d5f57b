"""Built-in models, each of which returns a plain NumPyro program, and priors for your own."""

from hdm_ppl.models.hmm import arhmm, hmm
from hdm_ppl.models.priors import stable, sticky
from hdm_ppl.models.slds import lds, slds

__all__ = ["arhmm", "hmm", "lds", "slds", "stable", "sticky"]
