"""Decides when a step that is suspected of killing the process may begin its trial.

`core/trials.py` explains trials. Only suspects ever wait here, and they wait only for the trials of
other suspects, not for those steps to finish.
"""

import asyncio
from collections import Counter
from itertools import islice

from ripresa.core.trials import CRASHES_BEFORE_ALONE, FIRST_TRIAL_SECONDS, Trial
from ripresa.protocol.messages import Ticket
from ripresa.worker.capacity import Applicant

# After a crash the suspects arrive one by one. They are gathered for this long, so that the most
# suspected can go first.
_GATHER_SECONDS = FIRST_TRIAL_SECONDS
# Only a trial that is no longer than this makes less suspected steps wait.
_SHORT_SECONDS = 1.0
# How many steps may be on trial at once, with two crashes behind them and with three.
_CROWD = 512
_GROUP = 32


class Quarantine:
    def __init__(self) -> None:
        self._trials: dict[Ticket, Trial] = {}  # those that are under way
        self._counts: Counter[Trial] = Counter()  # how many of each kind are under way
        self._waiting: dict[Trial, dict[Applicant, None]] = {}
        # Applicants that have been poked because there is room, and have yet to take their turn.
        self.invited: dict[Applicant, Trial] = {}
        self._is_gathering = False
        self._group_size = 1

    def allows(self, applicant: Applicant, trial: Trial) -> bool:
        """Whether the trial may begin. If not, `applicant` is poked when it should ask again."""
        if not (self._is_gathering or self._trials or self._waiting or self.invited):
            self._is_gathering, self._group_size = True, 1
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._end_gathering)
        if self._room_for(trial) > 0:
            return True
        self._waiting.setdefault(trial, {})[applicant] = None
        return False

    def begin(self, ticket: Ticket, trial: Trial) -> None:
        self._trials[ticket] = trial
        self._counts[trial] += 1

    def end(self, ticket: Ticket) -> None:
        """Note that a crash could no longer be blamed on this attempt, if it was on trial."""
        if (trial := self._trials.pop(ticket, None)) is None:
            return
        self._counts -= Counter([trial])
        if trial.crashes == CRASHES_BEFORE_ALONE - 1:
            # The groups start small and grow, so that even a few suspects are told apart.
            self._group_size = min(self._group_size + 1, _GROUP)
        self._invite_soon()

    def forgo(self, applicant: Applicant) -> None:
        """An applicant has had its turn, so pass on any room that it did not take."""
        if self.invited.pop(applicant, None) is not None:
            self._invite_soon()

    def _room_for(self, trial: Trial) -> int:
        if self._is_gathering or self._is_outranked(trial):
            return 0
        peers = sum(count for each, count in self._counts.items() if each.crashes == trial.crashes)
        if trial.crashes == CRASHES_BEFORE_ALONE:
            return 0 if peers or any(map(_is_short, self._counts)) else 1
        return (self._group_size if trial.crashes == CRASHES_BEFORE_ALONE - 1 else _CROWD) - peers

    def _is_outranked(self, trial: Trial) -> bool:
        """Whether a more suspected step has a short trial under way, or will soon begin one."""
        slow = {each.crashes for each in self._counts if not _is_short(each)}
        return any(
            each.crashes > trial.crashes and _is_short(each) and each.crashes not in slow
            for each in (*self._counts, *self._waiting, *set(self.invited.values()))
        )

    def _end_gathering(self) -> None:
        self._is_gathering = False
        self._invite()

    def _invite_soon(self) -> None:
        # Not at once, since poking a retired applicant leads straight back here.
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._invite)

    def _invite(self) -> None:
        for trial in sorted(self._waiting, key=lambda each: -each.crashes):
            waiting = self._waiting[trial]
            promised = sum(each.crashes == trial.crashes for each in self.invited.values())
            for applicant in list(islice(waiting, max(self._room_for(trial) - promised, 0))):
                del waiting[applicant]
                self.invited[applicant] = trial
                applicant.poke()
            if not waiting:
                del self._waiting[trial]


def _is_short(trial: Trial) -> bool:
    return trial.seconds <= _SHORT_SECONDS
