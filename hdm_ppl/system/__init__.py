"""What a program declares: the parts of a system, the data, and `observe`."""
