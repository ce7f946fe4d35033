"""Handlers: the app's own code as effects run it, for capabilities, entities and phases."""
