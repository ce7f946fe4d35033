"""A deterministic simulator: the production runtime, with time, order and faults from a seed.

Several runtimes share one SQLite store, each in a simulated process. Clients give them generated
work while faults strike, and an audit judges every commit and every effect as it happens.
"""
