"""Blocks: one array of parameters each, with its constraints, free coordinates, prior and M-step."""
