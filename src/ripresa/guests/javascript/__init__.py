"""The JavaScript guest, which runs programs in QuickJS.

`engine` drives a run from Python. Most of the logic is JavaScript, in `prelude`.
"""
