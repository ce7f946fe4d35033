"""Instances that recover by loading their state, without running any code again.

Entities, queues, trees, schedules and workflows all build on `base.Checkpointed`.
"""
