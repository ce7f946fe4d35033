"""Book a whole trip, or none of it."""

from ripresa.program import Context


def run(ctx: Context):
    bookings = {}
    try:
        for what in ("flight", "hotel", "car"):
            bookings[what] = ctx.call("travel.book", {"what": what, "city": ctx.params["city"]})
        ctx.call("cards.charge", {"cents": ctx.params["cents"]})
    except Exception:
        for reference in reversed(bookings.values()):
            ctx.call("travel.cancel", {"reference": reference})
        raise
    return bookings
