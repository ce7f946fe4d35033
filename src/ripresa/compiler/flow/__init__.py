"""Follows `ctx`, functions, containers and constants through a whole program.

Every variable, field and intermediate result is a *cell* that holds the values which may ever be
there, in any order of execution. What is handed to code that the analysis has no model of
*escapes*: from then on it may be called with anything, and hold anything.

Each module builds on the one before: `cells`, `heap`, `calls`, `library` (with its models in
`functions` and `methods`), `formats`, `data`, `walk`, `constants`, `certainty`. The solver in
`loose` guesses at what has escaped.
"""
