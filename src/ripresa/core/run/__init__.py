"""Runs: programs, recovered by replaying their journal."""
