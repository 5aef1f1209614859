"""A machine that is worn or sound, whose output is seen by an agent that runs or services it.

The action on a row governs the move into that row.
"""

import bayeshmm as bh

model = bh.HMM(2, {"output": bh.Normal()}, transitions="~ action", order_by="output_mean")
