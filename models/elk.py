"""Elk that are encamped or exploring, and switch with the distance to water (Morales and others, 2004).

`bh.steps_and_angles` makes the two outputs from coordinates.
"""

import bayeshmm as bh

model = bh.HMM(2, {"step": bh.Gamma(zero_mass=True), "angle": bh.VonMises()}, transitions="~ dist_water", sequence="ID")
