from ripresa.program import OutcomeUnknown, StepError


def run(ctx):
    token = ctx.call("work", {"name": "first", "value": ctx.uuid()})
    retry = {"attempts": 3, "backoff": 0.002}
    echo = ctx.call("work", {"name": "flaky", "value": token, "fails": 2}, retry=retry)
    try:
        ctx.call("work", {"name": "hopeless", "fails": 99}, retry=retry)
    except StepError as error:
        failure = error.type
    try:
        ctx.call("work.once", {"name": "mail"})
        ctx.call("work", {"name": "sent"})
    except OutcomeUnknown:
        ctx.call("work", {"name": "unsure"})
    return [echo == token, failure]
