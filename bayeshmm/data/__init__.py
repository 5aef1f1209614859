"""Tables and arrays, checked once and packed for the kernels."""
