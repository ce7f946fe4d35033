"""Confined processes that run programs."""
