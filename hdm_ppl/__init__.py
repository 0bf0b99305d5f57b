from hdm_ppl.system.chains import *
from hdm_ppl.system.linear import *
from hdm_ppl.system.system import System
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.observe import observe, sum_out_states
from hdm_ppl.inference.smooth import *
