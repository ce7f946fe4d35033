"""The rules for finding a step that kills its process, which runs and entities share.

When a process dies, every attempt in it is cut, and nothing says which of them was the cause, if
any was. But a poisonous step kills its process every time, and at about the same age. So a step
that has been cut twice is put *on trial* for the first moments of its next attempt. If it survives
them, its count of crashes starts again. If it is cut again, fewer steps share its next trial, until
it is tried alone. `worker/quarantine.py` decides which trials overlap.

A step may turn poisonous only late in its life, so each trial that it survives lengthens the next.
"""

from msgspec import Struct

# These count the crashes since the step last survived a trial.
CRASHES_BEFORE_TRIAL = 2
CRASHES_BEFORE_ALONE = 4
# After this many, the effect is not attempted again until a person asks for it.
CRASHES_BEFORE_HALT = 5

FIRST_TRIAL_SECONDS = 0.25
_GROWTH = 4


class Trial(Struct, frozen=True, array_like=True, gc=False):
    crashes: int  # the more there have been, the fewer steps may be tried at once
    seconds: float  # how long the attempt has to survive


def trial_after(crashes: int, survivals: int) -> Trial | None:
    """The trial of a step with this history, or None if it is not a suspect."""
    if crashes < (1 if survivals else CRASHES_BEFORE_TRIAL):
        return None
    return Trial(min(crashes, CRASHES_BEFORE_ALONE), FIRST_TRIAL_SECONDS * _GROWTH**survivals)
