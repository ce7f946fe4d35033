"""The public API for running programs."""
