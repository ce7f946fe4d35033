"""Capabilities whose writes commit in the app's own database together with their result.

`handler` offers such a function to programs, and `once` has the rule that makes its writes happen
exactly once. `for_sqlalchemy` and `for_django` each give that rule a `Database`.
"""
