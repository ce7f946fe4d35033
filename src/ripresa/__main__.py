"""Runs the command line, as `python -m ripresa`."""

from ripresa.cli import main

main()
