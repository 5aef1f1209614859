"""Questions about states, outputs and parameters: functions of parameters and data."""
