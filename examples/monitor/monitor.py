"""Watch a service for ever, and page someone each time that it goes down or comes back."""

from ripresa.program import Context


def run(ctx: Context):
    service, was_up = ctx.params["service"], ctx.params.get("up", True)
    up = ctx.call("health.check", {"service": service})
    ctx.set_status("up" if up else "down")
    if up != was_up:
        ctx.call("pager.alert", {"text": f"{service} is {'back' if up else 'down'}"})
    ctx.sleep(ctx.params.get("every", "1m"))
    # Each round starts with an empty journal, and on the newest published version.
    ctx.continue_as_new({**ctx.params, "up": up}, version="latest")
