"""Serving runs and entities that another version of the app started or stored.

A run records an *interface*: the signatures that the app offered to its program when it started.
When a call does not fit this worker's app, that interface tells whether it is the program's
mistake, which fails the step, or a *misfit* between versions, which waits for another worker.
"""
