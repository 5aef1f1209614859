"""Formulas: their text, their design matrices, and the parameters that they drive."""
