"""Serving runs and entities that another version of the app started or stored.

A run records an *interface*: the signatures that the app offered to its program when it started.
When a call does not fit this worker's app, that interface tells whether it is the program's
mistake, which fails the step, or a *misfit* between versions, which waits for another worker.

`protocol/interfaces.py` defines what is stored. An interface has an `Offer` for each name, and an
offer describes a signature as a graph of `Node`s.

    interfaces      stores and loads interfaces; this is what the core calls
    comparison      decides between a mistake and a misfit
    offers          describes this worker's app, and tries arguments and states against it
    core_schemas    builds an offer from a function's or a class's annotations
    json_schemas    builds an offer from the JSON Schema of an MCP tool
    fingerprints    digests what nodes cannot describe, such as a validator's code
    types           reads an offer's nodes as types that can be compared
    arguments       compares two versions of a signature on the arguments of one call
    risks           compares two versions of a signature on all possible arguments
"""
