"""Ripresa alone, on inputs of other sizes and shapes: `python -m benchmarks.wide [CASE ...]`.

A case is an async generator that takes a scratch folder, and yields labels with their figures.
"""
