"""What a program declares: the parts of a system, the data, and `observe`."""

from hdm_ppl.system.precision import remember_conversions_by_precision

remember_conversions_by_precision()
