"""Guests: the confined processes in which programs run.

The worker's process, called the host here, sends a guest events, such as the result of a step. The
guest runs the program until it can go no further, and answers with commands, such as a request for
the next step. A guest holds nothing that a replay cannot rebuild, so the host may end one at any
time.

To follow an event, read `pool`, `process` and `pipe` in the host, then `child.guest`, and then the
`engine` of `python` or `javascript`. `wire` defines what passes between the two sides.
"""
