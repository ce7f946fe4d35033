"""The Python guest: real CPython, with greenlets for the blocking style and a loop for async."""
