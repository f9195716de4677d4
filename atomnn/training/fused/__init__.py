"""Training the default kind of model on a CPU, in kernels that are generated for its size.

It gives what plain torch gives, to rounding, and the same bits on any number of threads. Start with `passes`.
"""
