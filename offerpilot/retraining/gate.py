"""Whether a challenger may take the live model's place, judged on sessions that neither was fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import entr

from offerpilot.logs import Log
from offerpilot.models.covariates import MISSING
from offerpilot.models.fitting import fit
from offerpilot.models.history import History
from offerpilot.models.model import Model
from offerpilot.retraining.challengers import training_logs
from offerpilot.retraining.scoring import BLOCKS, Forecast, Gain, forecast

ALPHA = 0.05  # the chance that a round publishes a challenger that is no better
# Held-out sessions test only the offers that were shown. A slight gain there can hide a worse guess at the
# others, so the gain must also be this share of the uncertainty (the entropy) in who buys.
LEAST_GAIN = 0.005
WATCH_ALPHA = 0.005  # smaller, since a watch looks many times
RELIANCE_ALPHA = 0.025
HELD_SHARE, MAX_HELD = 0.3, 20_000
LEAST_SESSIONS, LEAST_BUYERS = 500, 30
WARM_UP = 60_000  # The online layer forgets, so earlier sessions would not change it.
LEAST_OFFER_SHARE = 0.02  # that saw other offers than the commonest, or the response to price is untested
FEATURES_CHECKED = 20
LEAST_RELIANCE = 0.25  # of the live model's, on a feature that still matters
# A feed has stuck if a feature changed between so many neighbouring sessions, and now does a tenth as often.
LIVELY, STUCK = 0.05, 0.1
# Between training and held-out sessions, beyond which a feature is another.
SPREAD_RATIO, MISSING_GAP = 10, 0.5


class TooLittle(Exception):
    """The archive cannot yet tell two models apart. The text says what it lacks."""


@dataclass(frozen=True)
class Verdict:
    """Both models have learned from the held-out sessions, so either could go on serving from here."""

    challenger: Model
    live: Model
    sessions: int
    gain: Gain
    objection: str | None


def contest(live: Model, log: Log, served: int, history: Log | None = None) -> Verdict:
    """Fit challengers to all but the latest sessions, and judge them on those.

    `log` is the archive, of which the last `served` sessions came after `live` was published.
    """
    cut = len(log) - min(served, int(HELD_SHARE * len(log)), MAX_HELD)
    check_enough(log[cut:])
    challengers = [fit(live.campaign, each) for each in training_logs(live, log[:cut], history)]
    return judge(live, challengers, log, served, cut)


def judge(live: Model, challengers: Sequence[Model], log: Log, served: int, cut: int) -> Verdict:
    """Pick a challenger, and test it on the sessions from `cut` on. The first is kept unless clearly beaten.

    The live model's online posterior is rebuilt from the archive, as it stood before each session. The one in
    Redis has already seen the answers.
    """
    held, dispersion = log[cut:], live.posterior.dispersion
    live = _forecast(live, log[max(len(log) - served, cut - WARM_UP) : cut]).learned
    accepted = _history(live, held).accepted
    incumbent, *forecasts = (_forecast(model, held) for model in (live, *challengers))
    live_losses, *losses = (each.losses(accepted, dispersion) for each in (incumbent, *forecasts))
    best = 0
    for other in range(1, len(losses)):
        best = other if Gain.of(losses[best] - losses[other]).above_zero(ALPHA) else best
    gain = Gain.of(live_losses - losses[best])

    def objections() -> Iterator[str]:
        yield from (
            f"{name} has stopped varying, so its feed may be broken" for name in _stuck(live, log, cut)
        )
        if not gain.above_zero(ALPHA / len(challengers)):
            yield "it predicts worse" if gain.below_zero(ALPHA) else "it does not predict clearly better"
        rate = np.count_nonzero(accepted) / len(accepted)
        if gain.value < LEAST_GAIN * (entr(rate) + entr(1 - rate)):
            yield "it predicts too little better to be worth a change"
        if not Gain.of(_blind(incumbent, accepted).losses(accepted, dispersion) - losses[best]).above_zero(
            ALPHA
        ):
            yield "it predicts no better than the average, so outcomes may be tied to the wrong sessions"
        for name in _mismatched(challengers[best], held, _most_used(live)):
            yield f"{name} was mostly missing, or on another scale, where it was trained"
        for name in _neglected(live, challengers[best], held):
            yield f"it has lost the use of {name}, which still matters"

    return Verdict(forecasts[best].learned, incumbent.learned, len(accepted), gain, next(objections(), None))


def watch(published: Model, former: Model, log: Log) -> Gain:
    """A published model's gain over the one it replaced, on sessions since."""
    check_enough(log, offers=False)
    accepted, dispersion = _history(former, log).accepted, former.posterior.dispersion
    new, old = (_forecast(model, log).losses(accepted, dispersion) for model in (published, former))
    return Gain.of(old - new)


def check_enough(log: Log, *, offers: bool = True) -> None:
    buyers = np.count_nonzero(log.quantity)
    if len(log) < LEAST_SESSIONS or buyers < LEAST_BUYERS:
        raise TooLittle(
            f"there are {len(log):,} sessions with {buyers:,} buyers to judge on, "
            f"and it takes {LEAST_SESSIONS} with {LEAST_BUYERS}"
        )
    if offers and np.unique(log.offer, return_counts=True)[1].max() > (1 - LEAST_OFFER_SHARE) * len(log):
        raise TooLittle("nearly all of the latest sessions saw one offer, so they cannot test a choice")


def _history(model: Model, log: Log) -> History:
    return History.of(model.campaign, model.encoder, log)


def _forecast(model: Model, log: Log) -> Forecast:
    return forecast(model, _history(model, log))


def _blind(like: Forecast, accepted: np.ndarray) -> Forecast:
    """The best forecast that is the same for every session."""
    bought, ones = accepted > 0, np.ones(len(accepted))
    return replace(like, conversion=ones * bought.mean(), quantity=ones * accepted[bought].mean())


def _most_used(model: Model) -> list[int]:
    """The features that a model's trees split on, the most often first."""
    splits = np.concatenate([trees.forest.nodes["feature"] for trees in (model.purchase, model.quantity)])
    counts = np.bincount(splits[splits < len(model.campaign.features.names)])
    return [column for column in np.argsort(-counts, kind="stable")[:FEATURES_CHECKED] if counts[column]]


def _stuck(live: Model, log: Log, cut: int) -> Iterator[str]:
    """Features that the live model uses and that have gone constant or missing, lately or all along."""
    columns = [*log.numeric.T, *(labels.codes for labels in log.categorical)]
    for column in _most_used(live):
        values = np.nan_to_num(columns[column], nan=np.inf)
        changes = values[1:] != values[:-1]
        usual = max(block.mean() for block in np.array_split(changes, BLOCKS // 4))
        if not usual or (usual > LIVELY and changes[(cut + len(log)) // 2 :].mean() < STUCK * usual):
            yield live.encoder.names[column]


def _mismatched(challenger: Model, held: Log, columns: list[int]) -> Iterator[str]:
    """Features that differ grossly from what the challenger's covariates noted of them in training."""
    rows = challenger.encoder.from_log(held)
    for covariate in challenger.covariates[np.isin(challenger.covariates["column"], columns)]:
        values, odd = rows[:, covariate["column"]], False
        if covariate["level"] == MISSING:
            odd = covariate["mean"] - np.isnan(values).mean() > MISSING_GAP
        elif np.isnan(covariate["level"]) and not np.isnan(values).all():
            ratio = np.ptp(np.nanquantile(values, [0.1, 0.9])) / covariate["spread"]
            odd = ratio > 0 and max(ratio, 1 / ratio) > SPREAD_RATIO
        if odd:
            yield challenger.encoder.names[covariate["column"]]


def _neglected(live: Model, challenger: Model, held: Log) -> Iterator[str]:
    """Features whose shuffling clearly hurts the live model, and hardly hurts the challenger."""
    live_reliance, own_reliance = (
        _Reliance(model, held, live.posterior.dispersion) for model in (live, challenger)
    )
    for column in _most_used(live):
        needed = live_reliance.on(column)
        if (
            needed.above_zero(RELIANCE_ALPHA)
            and own_reliance.on(column).value < LEAST_RELIANCE * needed.value
        ):
            yield live.encoder.names[column]


class _Reliance:
    """Permutation importance (Breiman, 2001) on held-out sessions."""

    def __init__(self, model: Model, held: Log, dispersion: float) -> None:
        self._model, self._sessions, self._dispersion = model, _history(model, held), dispersion
        self._intact = self._losses(self._sessions)

    def on(self, column: int) -> Gain:
        rows = self._sessions.rows.copy()
        rows[:, column] = np.random.default_rng(column).permutation(rows[:, column])
        return Gain.of(self._losses(replace(self._sessions, rows=rows)) - self._intact)

    def _losses(self, sessions: History) -> np.ndarray:
        return forecast(self._model, sessions, learn=False).losses(sessions.accepted, self._dispersion)
