"""Serving runs and entities that another version of the app started or stored."""
