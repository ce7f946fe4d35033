"""What a backup says about itself."""

from msgspec import Struct


class BackupInfo(Struct, frozen=True):
    taken_at: float
    move: bool  # The store had no workers, and has refused them since.
    runs: int
    unfinished: int  # Of those runs.
