"""Durable execution for plain Python and JavaScript programs, in a sandbox."""
