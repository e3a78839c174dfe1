"""Learning while serving, with no I/O: the service and the simulator feed it the same journal.

Sessions are learned in the order they were decided, because buyers answer sooner than the silent expire.
Once purchases have shown how long they take, a session that has been silent for longer is learned as a
decline, and corrected if a purchase follows.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from offerpilot.jit import compiled
from offerpilot.models.layer import LOG_LIMIT, Posterior
from offerpilot.models.model import Model
from offerpilot.policy.breaches import MONITOR, amend, judge
from offerpilot.policy.nowcast import log_odds_shift
from offerpilot.policy.outlook import UNKNOWN_DELAYS, Outlook
from offerpilot.policy.records import DELAY_QUANTILES

# When to learn: after this long, or this part of the oldest session's wait, or this many new sessions.
LEAST_SECONDS, WAIT_PART, MOST_SESSIONS = 1.0, 0.1, 512
DELAYS_KEPT, LEAST_DELAYS = 256, 10
PATIENT_QUANTILE, PATIENCE, LEAST_PATIENCE = 0.95, 1.5, 1.0  # a quantile of delays, a factor, and seconds
WATCHED = 2.0  # patiences that must pass first, since a young campaign has seen only its quickest buyers
NOWCAST_SESSIONS = 2_000  # learned ones that stay in view
VOID = -1.0  # as `accepted`: the customer was shown another offer than the one in the row

SESSION = np.dtype(
    [
        ("time", "f8"),
        ("scope", "i8"),
        ("odds", "f8"),  # of a purchase, less the level; 0 where the row is not to be learned from
        ("closed", "i8"),
        ("accepted", "f8"),
        ("slack", "f8"),
    ]
)
# Something that happened to a session: an outcome, an expiry or a refund.
NOTICE = np.dtype(
    [
        ("serial", "i8"),
        ("scope", "i8"),
        ("delay", "f8"),
        ("accepted", "f8"),
        ("slack", "f8"),
        ("usable", "i8"),
    ]
)


@dataclass
class Progress:
    """What a learner must know to take over from another."""

    serial: int = 0  # of the first session not yet learned
    began: float = math.inf  # the time of the campaign's first session
    delays: list[float] = field(default_factory=list)
    predicted_purchases: float = 0.0
    learned_purchases: int = 0


class Learner:
    def __init__(
        self,
        model: Model,
        posterior: Posterior,
        progress: Progress,
        seed: int | None = None,
        least: float = LEAST_SECONDS,
    ) -> None:
        self.model, self.posterior, self.progress = model, posterior, progress
        self._least = least
        self.monitors = np.zeros(1, MONITOR)
        self.changed_scopes: set[int] = set()
        self._rng = np.random.default_rng(seed)
        # Queues of bytes, which grow and shrink without the pause of copying an array.
        self._recent, self._unlearned_rows = bytearray(), bytearray()
        self._head = 0  # the first of the recent sessions that is not learned
        self._delays = np.zeros(0)  # sorted, as of the latest round
        self._late: list[tuple[np.ndarray, np.ndarray]] = []
        self._learned_at, self.fresh, self._news = -math.inf, 0, True

    @property
    def _sessions(self) -> np.ndarray:
        return np.frombuffer(self._recent, SESSION)

    @property
    def _waiting(self) -> int:
        return len(self._recent) // SESSION.itemsize - self._head

    @property
    def next_serial(self) -> int:
        return self.progress.serial + self._waiting

    @property
    def latest(self) -> float:
        """The time of the latest session."""
        return float(self._sessions["time"][-1]) if self._recent else 0.0

    def make_room(self, scopes: int) -> None:
        if scopes > len(self.monitors):
            self.monitors = np.concatenate([self.monitors, np.zeros(scopes - len(self.monitors), MONITOR)])

    def add(self, times: np.ndarray, scopes: np.ndarray, rows: np.ndarray, usable: np.ndarray) -> None:
        """The next sessions, each with the design row of its offer."""
        if not len(times):
            return
        sessions = np.zeros(len(times), SESSION)
        sessions["time"], sessions["scope"] = times, scopes
        sessions["odds"] = usable * np.exp(
            np.minimum(rows[:, 1:] @ self.posterior.purchase.mean[1:], LOG_LIMIT)
        )
        del self._recent[: max(self._head - NOWCAST_SESSIONS, 0) * SESSION.itemsize]
        self._recent += sessions.data
        self._unlearned_rows += np.ascontiguousarray(rows, np.float32).data
        self._head, self.fresh, self._news = min(self._head, NOWCAST_SESSIONS), self.fresh + len(times), True
        self.progress.began = min(self.progress.began, float(times[0]))

    def hear(self, notices: np.ndarray, rows: np.ndarray, *, again: bool = False) -> None:
        """`rows` has a design row for each notice. With `again`, an earlier learner has heard these."""
        if not len(notices):
            return
        self._news = True
        _enter(self._sessions, notices, self._head - self.progress.serial)
        if again:
            return
        bought, late = notices["accepted"] > 0, notices["serial"] < self.progress.serial
        self.progress.delays = (self.progress.delays + notices["delay"][bought].tolist())[-DELAYS_KEPT:]
        if not late.any():
            return
        if (corrected := late & bought & (notices["usable"] > 0)).any():
            self._late.append((rows[corrected], notices["accepted"][corrected]))
        for scope, slack in notices[["scope", "slack"]][late & (notices["slack"] != 0)].tolist():
            self.changed_scopes |= {0, scope}
            for each in {0, scope}:
                amend(self.monitors[each], slack, self.model.campaign.constraints.floor_span[1])

    def next_round(self) -> float:
        """The time from which to learn again, unless MOST_SESSIONS are `fresh` sooner."""
        waited = self._learned_at - self._sessions["time"][self._head] if self._waiting else 0.0
        return self._learned_at + max(self._least, WAIT_PART * waited)

    def due(self, now: float) -> bool:
        pending = self._news or self._waiting > 0
        return pending and (now >= self.next_round() or self.fresh >= MOST_SESSIONS)

    def learn(self, now: float, most: int | None = None) -> None:
        """Learn from the sessions that are ready, up to `most`."""
        self._delays, rules = np.sort(self.progress.delays), self.model.campaign.constraints
        count = _ready(self._sessions[self._head :][:most], now - self._patience(now))
        part = slice(self._head, self._head + count)
        sessions = self._sessions[part]
        if count:
            judge(self.monitors, sessions, *rules.floor_span, rules.window_risk)
            self.changed_scopes |= {0, *(np.unique(sessions["scope"]).tolist() if rules.per else ())}
            usable = sessions["odds"] > 0
            self._study(self._take_rows(count)[usable], sessions["accepted"][usable], late=False)
        if self._late:
            rows, accepted = map(np.concatenate, zip(*self._late, strict=True))
            self._study(rows, accepted, late=True)
            self._late.clear()
        self._head, self.progress.serial = part.stop, self.progress.serial + count
        self._learned_at, self._news, self.fresh = now, False, MOST_SESSIONS * (count == most)

    def outlook(self, now: float) -> Outlook:
        """What to act on, just after learning."""
        shift, quantiles, delays = 0.0, UNKNOWN_DELAYS, self._delays
        if len(delays):
            quantiles = delays[(2 * np.arange(DELAY_QUANTILES) + 1) * len(delays) // (2 * DELAY_QUANTILES)]
        if self._patience(now) < math.inf:
            recent = self._sessions[max(self._head - NOWCAST_SESSIONS, 0) :]
            shift = log_odds_shift(recent, self.posterior.purchase.mean[0], delays, now)
        return Outlook.of(self.posterior, self._rng, quantiles, shift)

    def _patience(self, now: float) -> float:
        if len(self._delays) < LEAST_DELAYS:
            return math.inf
        patience = PATIENCE * self._delays[int(PATIENT_QUANTILE * len(self._delays))]
        return max(patience, LEAST_PATIENCE) if now - self.progress.began >= WATCHED * patience else math.inf

    def _study(self, rows: np.ndarray, accepted: np.ndarray, late: bool) -> None:
        self.progress.predicted_purchases += 0 if late else float(self.posterior.conversion(rows).sum())
        self.progress.learned_purchases += int(np.count_nonzero(accepted))
        self.posterior = self.posterior.learn(rows, accepted, late=late)

    def _take_rows(self, count: int) -> np.ndarray:
        size = count * self.model.terms * np.float32().itemsize
        taken, self._unlearned_rows[:size] = self._unlearned_rows[:size], b""
        return np.frombuffer(taken, np.float32).reshape(count, -1)


@compiled
def _enter(sessions: np.ndarray, notices: np.ndarray, offset: int) -> None:
    for notice in notices:
        if 0 <= notice.serial + offset < len(sessions):
            session = sessions[notice.serial + offset]
            if notice.accepted == VOID:
                session.odds = 0.0
            else:
                session.closed = True
                session.accepted += notice.accepted
                session.slack += notice.slack


@compiled
def _ready(sessions: np.ndarray, given_up: float) -> int:
    count = 0
    while count < len(sessions) and (sessions[count].closed or sessions[count].time <= given_up):
        count += 1
    return count
