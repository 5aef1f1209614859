"""`HiddenMarkov`, and the few densities that NumPyro lacks."""
