"""Array maths on JAX alone: small matrices, discrete chains and Gaussian chains.

Axis order throughout is time, then the vector or matrix axes, then any batch of states. With the
batch last, the CPU works on several states in one instruction.
"""
