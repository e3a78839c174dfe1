"""When sessions come and when their outcomes are heard, for a run in memory."""

from dataclasses import dataclass

import numpy as np

from offerpilot.ledger.transfers import NO_MEMBER

NOMINAL_RATE = 256.0  # sessions a second, where delays are counted in sessions and there is no real clock
PURCHASE, DECLINE, EXPIRY, REFUND = range(4)
EVENT = np.dtype([("time", "f8"), ("session", "i8"), ("kind", "i8")])


@dataclass(frozen=True)
class Traffic:
    """One value a session. Times are seconds, and infinite for what never happens."""

    time: np.ndarray
    purchase_at: np.ndarray  # if it buys
    decline_at: np.ndarray  # if it does not
    refund_at: np.ndarray
    member: np.ndarray  # a code from 0, or NO_MEMBER

    @classmethod
    def delayed(cls, sessions: int, delay: int, time: np.ndarray | None = None) -> Traffic:
        """Every outcome is reported once `delay` more sessions have been decided."""
        time = np.arange(sessions) / NOMINAL_RATE if time is None else time
        heard = time[np.minimum(np.arange(sessions) + delay, sessions - 1)]
        return cls(time, heard, heard, np.full(sessions, np.inf), np.full(sessions, NO_MEMBER))

    def events(self, may_buy: np.ndarray, lifetime: float) -> np.ndarray:
        """All that could happen, in order. Which of it does depends on the offers."""
        deadline = self.time + lifetime
        kinds = {
            PURCHASE: (self.purchase_at, may_buy),
            DECLINE: (self.decline_at, self.decline_at <= deadline),
            EXPIRY: (deadline, np.maximum(self.purchase_at, self.decline_at) > deadline),
            REFUND: (self.refund_at, may_buy & (self.refund_at < np.inf)),
        }
        sessions = [np.flatnonzero(possible) for _, possible in kinds.values()]
        time = np.concatenate([at[rows] for (at, _), rows in zip(kinds.values(), sessions, strict=True)])
        events, order = np.empty(len(time), EVENT), np.argsort(time, kind="stable")
        events["time"], events["session"] = time[order], np.concatenate(sessions)[order]
        events["kind"] = np.repeat(list(kinds), list(map(len, sessions)))[order]
        return events
