"""Built-in models. Each call returns a plain NumPyro program."""

from hdm_ppl.models.slds import slds

__all__ = ["slds"]
