"""Vocalizing and looking in patient-therapist pairs, with a random effect of the pair on every probability."""

import bayeshmm as bh

COLUMNS = ("p_vocalizing", "p_looking", "t_vocalizing", "t_looking")

model = bh.HMM(2, dict.fromkeys(COLUMNS, bh.Categorical("~ (1 | id)")), transitions="~ (1 | id)", sequence="id")
