"""Telling a frozen worker from a slow one. No I/O: the caller brings heartbeats and the time."""

from collections.abc import Mapping
from typing import NamedTuple

# Longer gaps between two looks are the observer's or the scheduler's own, and count only this.
_LONGEST_STEP = 1.0


class _Pulse(NamedTuple):
    last_seen: float
    silence: float


class Health:
    """A worker is frozen when its heartbeats stop while those of others go on.

    A slow worker still beats, however long its answers take. One that comes back was only
    holding the GIL, so patience doubles: the same work cannot get workers dropped for ever.
    """

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self._pulses: dict[str, _Pulse] = {}
        self._frozen: set[str] = set()
        self._looked_at = 0.0

    def frozen(self, last_seen: Mapping[str, float], now: float) -> set[str]:
        """Take each listed worker's latest heartbeat, and name those that are frozen."""
        step = min(now - self._looked_at, _LONGEST_STEP)
        self._looked_at = now
        # Silence that all share says nothing about any one of them.
        if all(pulse.silence > self.patience / 2 for pulse in self._pulses.values()):
            step = 0.0
        pulses = {}
        came_back = False
        for address, seen in last_seen.items():
            known = self._pulses.get(address)
            if known is not None and known.last_seen == seen:
                pulses[address] = _Pulse(seen, known.silence + step)
            else:
                came_back |= address in self._frozen
                pulses[address] = _Pulse(seen, 0.0)
        self._pulses = pulses
        if came_back:
            self.patience *= 2
        self._frozen = {
            address
            for address, pulse in pulses.items()
            if pulse.silence > self.patience or (address in self._frozen and pulse.silence > 0)
        }
        return self._frozen
