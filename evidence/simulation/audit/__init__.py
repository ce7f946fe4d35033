"""Judges a schedule by what the store commits and what effects run. It uses none of the core."""
