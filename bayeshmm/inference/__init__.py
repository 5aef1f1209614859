"""Fitting a `Problem`: EM, gradient ascent, NUTS and variational inference."""
