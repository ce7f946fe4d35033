"""Instances that recover from a snapshot, and run nothing again."""
