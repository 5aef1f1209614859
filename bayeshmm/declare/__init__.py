"""Declaring a model, and binding it to data as a `Problem`."""
