"""Roles that programs give tasks to, and knowledge that they query."""
