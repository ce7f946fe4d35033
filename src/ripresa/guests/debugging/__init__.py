"""Debugging of Python programs, as the host sees it.

pdb runs inside the confined guest, so any code is safe to debug. `pool` relays its input and output
to the `terminal`, and `recording` replays a stored run that way. The guest's side is in
`python.debugged` and `python.prompt`.

Other debuggers need files and sockets. For them, `unconfined` replays the project's own code in an
ordinary process.
"""
