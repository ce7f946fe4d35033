"""Ripresa beside its peers. Start at `python -m benchmarks --help`."""
