"""bayeshmm and its peers, in turn on the same data. Run `python -m experiments.benchmarks`."""
