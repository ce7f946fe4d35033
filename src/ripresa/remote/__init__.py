"""A client of the HTTP API, shaped like the parts of the Python API that the command line uses.

It gives the same structs and raises the same errors. It needs httpx, from the extra `server`.
"""
