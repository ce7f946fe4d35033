"""Backing up a store of any kind into one file, and restoring that into a store of any kind.

operations   `backup`, `restore` and `reopen`, and the rules of a move
contents     from a store's `dump` to the blocks of a backup, and back to what `load` takes
layout       the bytes of a backup file, and the check that they are whole
files        writing a file so that it appears whole or not at all

Entries and messages are copied as they are stored, so nothing here needs the app or a key.
`core/run/restores.py` keeps restored runs from repeating an at-most-once step.
"""
