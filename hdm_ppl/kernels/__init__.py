"""Array maths on JAX alone: small matrices, discrete chains and Gaussian chains.

Axis order throughout is time, then the vector or matrix axes, then any batch of states. With the
batch last, the CPU works on several states in one instruction.
"""

import jax

# Queued computations would run one after another, whichever thread they came from. JAX reads this
# when it first computes, so a program that has done so already keeps its queue.
jax.config.update("jax_cpu_enable_async_dispatch", False)
