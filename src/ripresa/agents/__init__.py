"""Agents and knowledge: the handlers behind `ctx.agent`, `ctx.review` and `ctx.knowledge`.

`ctx.agent` is a step whose handler is a built-in machine, which `install.py` registers. For such a
step, `core/run/calls.py` makes no attempt, and starts the machine as a run of its own. To follow an
agent's turn with a tool call from there, read these in order:

    agent.py                     the machine, whose phase `pin` begins the conversation
    loop.py                      `think` lends the machine to the agent's run (`runner.py`)
    durability.py, toolset.py    the library hands over each request and each tool call
    recorder.py                  stores the reply, and turns a call of a capability into a step
    worker/handlers/machine.py   stores the phase's result, a `Transition` with those steps
    core/machine/phases.py       asks for a `delegate` step for each of them
    core/run/delegation.py       has the calling run take the step, and send back its result

`phases.py` then puts the results in the machine's `arrived`, where the next phase finds them.
"""
