"""Agents and knowledge: the handlers behind `ctx.agent`, `ctx.review` and `ctx.knowledge`."""
