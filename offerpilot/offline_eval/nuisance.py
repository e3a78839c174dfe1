"""The evaluator's own models of the evaluated period: what each offer sells, and how offers were logged.

They share nothing with the policy's model, which knows only the history and so mistakes drift for lift.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.logs import Log
from offerpilot.models.covariates import fit_covariates, tabulate
from offerpilot.models.encoding import Encoder
from offerpilot.offline_eval.crossfit import FOLDS, CrossFit, Inputs
from offerpilot.offline_eval.intervals import ROUNDING, Sums
from offerpilot.offline_eval.sessions import Sessions, sample
from offerpilot.offline_eval.threads import fit_side_by_side

FIT_CELLS = 400_000  # rows times offers that the models are fitted on; a longer period is sampled
MIN_FIT_ROWS = 20_000
TIME_KNOTS = 9
CURVED_FEATURES, CURVE_SCALE = 4, 0.3  # the most telling features also enter squared and in pairs
MAX_DEVIATIONS = 4
# Prior sd of an offer's effect: large on the log odds of buying, small on the log of the amount bought.
PURCHASE_PRIOR, UNITS_PRIOR = 0.3, 0.07
RESPONSE_SCALE = 0.3  # features change the response to price less than they change demand
RULED_OUT = -20.0  # added to the score of an offer that was not eligible
# An estimated propensity is a guess under this share of an even one, unless it rests on this many sessions.
RARE_SHARE, RARE_SESSIONS = 0.02, 20
MIN_TESTED = 100  # sessions on which stated propensities can be tested
MAX_RATIO = 20.0  # so that no single session contradicts a whole column
CONTRADICTION_ERRORS = 4.0


class Predictions(NamedTuple):
    """The models' view of some sessions. Tables are [sessions, offers]."""

    conversion: np.ndarray  # a table of the chance of a purchase
    units: np.ndarray  # a table of expected units, counting declines
    propensity: np.ndarray  # of the logged offer
    unsupported: np.ndarray  # a table of where the log would hardly ever show the offer
    share: np.ndarray | None = None  # the logged offer's share of the period, if propensities are estimated


@dataclass(frozen=True)
class Featurizer:
    """Turns sessions into the models' inputs. Time is one of them, so that the models follow drift."""

    encoder: Encoder
    covariates: np.ndarray
    depths: np.ndarray  # each offer's discount, from -1 for the dearest to 1 for the cheapest
    terms: Scaler
    state: Scaler
    sessions: int

    def context(self, sessions: Sessions) -> Inputs:
        rows, terms = self.encoder.from_log(sessions.log), self.terms(_terms(sessions))
        time = (sessions.position / self.sessions).astype(np.float32)[:, None]
        knots = np.linspace(0, 1, TIME_KNOTS, dtype=np.float32)
        tents = np.maximum(1 - np.abs(time - knots) * (TIME_KNOTS - 1), 0) - 1 / TIME_KNOTS
        features = tabulate(self.covariates, rows).astype(np.float32)
        first, second = np.triu_indices(min(CURVED_FEATURES, features.shape[1]))
        products = features[:, first] * features[:, second] - (first == second)
        curves = CURVE_SCALE * products.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return Inputs(
            np.hstack([features, curves, terms, 2 * tents], dtype=np.float32), np.hstack([rows, terms, time])
        )

    def with_offer(self, context: Inputs, offer: np.ndarray) -> Inputs:
        """Inputs for demand. The stock is not among them: a customer's wish does not depend on it."""
        depth = self.depths[offer, None].astype(np.float32)
        flags = np.eye(len(self.depths), dtype=np.float32)[offer]
        return Inputs(
            np.hstack([context.smooth, RESPONSE_SCALE * depth * context.smooth, depth, flags]),
            np.hstack([context.raw, depth, offer[:, None]], dtype=np.float32),
        )

    def with_state(self, context: Inputs, sessions: Sessions, classes: int) -> Inputs:
        """Inputs for the old policy, which may have watched the stock, and chose among eligible offers."""
        state, offset = self.state(_state(sessions)), None
        if not sessions.cap.all():
            offset = np.zeros((len(sessions), classes), np.float32)
            offset[:, : len(self.depths)] = RULED_OUT * (sessions.cap == 0)
            offset = np.diff(offset) if classes == 2 else offset
        return Inputs(np.hstack([context.smooth, state]), np.hstack([context.raw, state]), offset)


class Scaler(NamedTuple):
    """Standardises the columns that vary, and drops the others."""

    columns: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> Scaler:
        columns = np.flatnonzero(np.ptp(values, axis=1))
        return cls(columns, values[columns].mean(1), values[columns].std(1))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scaled = (values[self.columns].T - self.mean) / self.sd
        return scaled.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS).astype(np.float32)


def _terms(sessions: Sessions) -> np.ndarray:
    most = np.ones(len(sessions)) if sessions.log.max_quantity is None else sessions.cap.max(1)
    return np.stack([np.log(sessions.list_price), sessions.cost / sessions.list_price, np.log1p(most)])


def _state(sessions: Sessions) -> np.ndarray:
    if sessions.log.stock_left is None:
        return np.zeros((1, len(sessions)))
    to_come = sessions.log.stock_to_come
    counts = [sessions.left, np.zeros(len(sessions)) if to_come is None else to_come]
    left, later = np.nan_to_num(np.log1p(counts), posinf=0)
    return np.stack([left, later, left - later])


@dataclass(frozen=True)
class NuisanceModels:
    """Cross-fitted, so that no session is predicted by a model that saw it, its member or its stock."""

    featurizer: Featurizer
    purchase: CrossFit
    size: CrossFit  # a purchase's revenue over the offer's price
    size_unit: float  # what `size` counts in, corrected for the luck of the sample that was fitted on
    mix: np.ndarray  # each offer's share of the period
    logging: CrossFit | None  # None where the log's own propensities are used
    estimated: bool
    contradicted: bool = False  # the log states propensities, and its own offers refute them

    @classmethod
    def fit(cls, campaign: Campaign, log: Log) -> NuisanceModels:
        offers = len(campaign.offers)
        count = min(len(log), max(FIT_CELLS // offers, MIN_FIT_ROWS))
        fitted = sample(
            campaign, log, np.sort(np.random.default_rng(0).choice(len(log), count, replace=False))
        )
        featurizer = _featurizer(fitted, len(log))
        context, fold = featurizer.context(fitted), fitted.fold(FOLDS)
        levels = list(range(len(campaign.features.numeric), len(campaign.features.names)))
        revenue = fitted.log.revenue * fitted.kept
        offered = fitted.shown & (fitted.left > 0)
        bought, inputs = revenue > 0, featurizer.with_offer(context, fitted.offer)
        categorical = [*levels, inputs.raw.shape[1] - 1]
        sizes = (revenue / fitted.at_offer(fitted.price))[bought]
        typical = sizes.mean() if bought.any() else 1.0
        mix = np.bincount(log.offer + 1, minlength=offers + 1)[1 : offers + 1] / len(log)

        def demand() -> list[CrossFit]:
            return [
                CrossFit.fit(
                    inputs.take(rows), target, fold[rows], classes, categorical, [prior] * (offers + 1)
                )
                for rows, target, classes, prior in (
                    (offered, bought[offered].astype(int), 2, PURCHASE_PRIOR),
                    (bought, sizes / typical, 0, UNITS_PRIOR),
                )
            ]

        jobs: list[Callable[[], Any]] = [
            demand,
            partial(_old_policy, featurizer, fitted, context, fold, levels),
        ]
        (purchase, size), logging = fit_side_by_side(jobs)
        luck = log.revenue.mean() / fitted.log.revenue.mean() if bought.any() else 1.0
        stated = log.propensity is not None
        contradicted = stated and logging is not None
        return cls(
            featurizer, purchase, size, typical * luck, mix, logging, contradicted or not stated, contradicted
        )

    def predict(self, sessions: Sessions) -> Predictions:
        context, fold, offers = self.featurizer.context(sessions), sessions.fold(FOLDS), len(self.mix)
        conversion, size = np.empty((2, len(sessions), offers))
        for offer in range(offers):
            inputs = self.featurizer.with_offer(context, np.full(len(sessions), offer))
            conversion[:, offer] = self.purchase.predict(inputs, fold)[:, 1]
            size[:, offer] = self.size.predict(inputs, fold)[:, 0] * self.size_unit
        cap = sessions.cap
        units = conversion * np.where(
            cap < sessions.campaign.pricing.max_quantity, np.minimum(size, cap), size
        )
        share = np.maximum(self.mix, self._rare)[sessions.offer] if self.logging else None
        return Predictions(conversion, units, *self.propensities(sessions, context), share)

    def propensities(
        self, sessions: Sessions, context: Inputs | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each logged offer's propensity, and the table of offers that the log would hardly ever show."""
        chances, never = np.ones((len(sessions), len(self.mix))), self.mix == 0
        if not self.estimated and sessions.log.propensity is not None:
            return sessions.log.propensity, np.broadcast_to(never, chances.shape)
        if self.logging:
            context = context or self.featurizer.context(sessions)
            inputs = self.featurizer.with_state(context, sessions, self.logging.classes)
            chances = self.logging.predict(inputs, sessions.fold(FOLDS))[:, : len(self.mix)]
        return np.maximum(sessions.at_offer(chances), self._rare), (chances < self._rare) | never

    @property
    def _rare(self) -> float:
        return min(RARE_SHARE / len(self.mix), RARE_SESSIONS / self.featurizer.sessions)


def _old_policy(
    featurizer: Featurizer, fitted: Sessions, context: Inputs, fold: np.ndarray, levels: list[int]
) -> CrossFit | None:
    """A model of it, unless the log states propensities that the model cannot beat."""
    offers, rows, stated = len(featurizer.depths), fitted.left > 0, fitted.log.propensity
    classes = offers + (not fitted.shown[rows].all())  # the last is anything but a present offer
    if classes == 1 or (stated is not None and rows.sum() < MIN_TESTED):
        return None
    inputs = featurizer.with_state(context, fitted, classes)
    action = np.where(fitted.shown, fitted.offer, offers)
    logging = CrossFit.fit(inputs.take(rows), action[rows], fold[rows], classes, levels)
    if stated is None:
        return logging
    predicted = logging.predict(inputs, fold)[rows, action[rows]]
    cluster = None if fitted.cluster is None else np.unique(fitted.cluster[rows], return_inverse=True)[1]
    return logging if _contradicted(stated[rows], predicted, cluster) else None


def _contradicted(stated: np.ndarray, predicted: np.ndarray, cluster: np.ndarray | None) -> bool:
    """Whether the offers shown refute their stated propensities.

    Any predicted chance of the offer shown, over its true propensity, averages at most 1, whatever else the
    old policy used. A placeholder, or a column of something else, lets a good predictor average more.
    """
    decimals = next((n for n in (1, 2, 3) if np.allclose(stated, stated.round(n), 0, 1e-7)), 4)
    rounding = 0.5 / 10**decimals if decimals > 1 else 0.0  # 0.33 may stand for a third, and 0.5 for itself
    ratio = Sums.mean(np.minimum(predicted / (stated + rounding), MAX_RATIO), cluster)
    return ratio.value - 1 > CONTRADICTION_ERRORS * ratio.se + ROUNDING


def _featurizer(fitted: Sessions, sessions: int) -> Featurizer:
    encoder = Encoder.fit(fitted.campaign.features, fitted.log)
    rows, prices = encoder.from_log(fitted.log), fitted.price.mean(0)
    depths = (prices.max() + prices.min() - 2 * prices) / (np.ptp(prices) or 1)
    relevance = _relevance(rows, fitted.log.revenue > 0) + _relevance(rows, depths[fitted.offer])
    scalers = Scaler.fit(_terms(fitted)), Scaler.fit(_state(fitted))
    return Featurizer(encoder, fit_covariates(encoder, rows, relevance), depths, *scalers, sessions)


def _relevance(rows: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each column's absolute correlation with `target`, which picks features where there are too many."""
    centred = target - target.mean()
    columns = (np.nan_to_num(column.astype(float)) for column in rows.T)
    return np.array([abs(centred @ c) / (c.std() * centred.std() * len(c) or 1) for c in columns])
