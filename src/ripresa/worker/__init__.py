"""Drives the core against a store: claims, turns, group commit, effects and timers."""
