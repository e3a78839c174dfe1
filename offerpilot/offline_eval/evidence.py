"""The evaluator's own models of the evaluated period: what each offer earns, and how offers were logged.

They share nothing with the policy's model, which knows only the history and so mistakes drift for lift.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.logs import Log
from offerpilot.models.encoding import Encoder
from offerpilot.models.model import offer_depths
from offerpilot.models.traits import Traits
from offerpilot.offline_eval.crossfit import FOLDS, CrossFit, Inputs

FIT_CELLS = 400_000  # rows times offers that the models are fitted on; a longer period is sampled
MIN_FIT_ROWS = 20_000
PART_ROWS = 1 << 16
TIME_KNOTS = 9
CURVED_TRAITS, CURVE_SCALE = 4, 0.3  # the most telling traits also enter squared and in pairs
# Prior sd of an offer's effect: large on the log odds of buying, small on the log of the amount bought.
PURCHASE_PRIOR, UNITS_PRIOR = 0.3, 0.07
RESPONSE_SCALE = 0.3  # features change the response to price less than they change demand


@dataclass(frozen=True)
class Part:
    """A run of the evaluated sessions."""

    log: Log
    rows: slice  # its place in the evaluated period


@dataclass(frozen=True)
class Evidence:
    """A part's sessions with the models' view of them. Two-dimensional arrays are [sessions, offers]."""

    offer: np.ndarray
    revenue: np.ndarray
    propensity: np.ndarray  # of the logged offer
    rewards: np.ndarray  # expected revenue
    conversion: np.ndarray  # chance of a purchase at the logged offer
    unsupported: np.ndarray  # where the log would hardly ever show the offer
    cluster: np.ndarray | None = None  # sessions of one member share a number
    share: np.ndarray | None = None  # the logged offer's share of the period, if propensities are estimated


def parts(log: Log) -> Iterator[Part]:
    for start in range(0, len(log), PART_ROWS):
        rows = slice(start, min(start + PART_ROWS, len(log)))
        yield Part(log[rows], rows)


@dataclass(frozen=True)
class Describer:
    """Turns sessions into the models' inputs. Time is one of them, so that the models follow drift."""

    encoder: Encoder
    traits: Traits
    depths: np.ndarray
    mix: np.ndarray  # each offer's share of the period
    sessions: int

    def context(self, rows: np.ndarray, position: np.ndarray) -> Inputs:
        time = (position / self.sessions).astype(np.float32)[:, None]
        knots = np.linspace(0, 1, TIME_KNOTS, dtype=np.float32)
        tents = np.maximum(1 - np.abs(time - knots) * (TIME_KNOTS - 1), 0) - 1 / TIME_KNOTS
        traits = self.traits(rows).astype(np.float32)
        first, second = np.triu_indices(min(CURVED_TRAITS, traits.shape[1]))
        curves = CURVE_SCALE * (traits[:, first] * traits[:, second] - (first == second)).clip(-4, 4)
        return Inputs(np.hstack([traits, curves, 2 * tents], dtype=np.float32), np.hstack([rows, time]))

    def shown(self, context: Inputs, offer: np.ndarray) -> Inputs:
        depth = self.depths[offer, None].astype(np.float32)
        flags = np.eye(len(self.depths), dtype=np.float32)[offer]
        return Inputs(
            np.hstack([context.smooth, RESPONSE_SCALE * depth * context.smooth, depth, flags]),
            np.hstack([context.raw, depth, offer[:, None]], dtype=np.float32),
        )


@dataclass(frozen=True)
class Examiner:
    describer: Describer
    purchase: CrossFit
    units: CrossFit  # a purchase's revenue over the offer's price
    logging: CrossFit | None  # None where the log states its propensities
    prices: np.ndarray
    level: float  # what `units` counts in, corrected for the luck of the sample that was fitted on

    @classmethod
    def fit(cls, campaign: Campaign, log: Log) -> "Examiner":
        offers, prices = len(campaign.offers), np.array(campaign.prices)
        size = min(len(log), max(FIT_CELLS // offers, MIN_FIT_ROWS))
        position = np.sort(np.random.default_rng(0).choice(len(log), size, replace=False))
        sample = log[position]
        bought, fold = sample.revenue > 0, _folds(sample, position)
        encoder, depths = Encoder.fit(campaign.features, sample), offer_depths(campaign)
        rows = encoder.from_log(sample)
        traits = Traits.fit(encoder, rows, _relevance(rows, bought) + _relevance(rows, depths[sample.offer]))
        describer = Describer(
            encoder, traits, depths, np.bincount(log.offer, minlength=offers) / len(log), len(log)
        )
        context = describer.context(rows, position)
        levels = list(range(len(campaign.features.numeric), rows.shape[1]))
        logging = None
        if log.propensity is None and offers > 1:
            logging = CrossFit.fit(context, sample.offer, fold, offers, levels)
        shown = describer.shown(context, sample.offer)
        with_offer = [*levels, shown.raw.shape[1] - 1]
        units = (sample.revenue / prices[sample.offer])[bought]
        typical = units.mean() if bought.any() else 1.0
        return cls(
            describer,
            CrossFit.fit(shown, bought.astype(int), fold, 2, with_offer, [PURCHASE_PRIOR] * (offers + 1)),
            CrossFit.fit(
                shown.take(bought), units / typical, fold[bought], 0, with_offer, [UNITS_PRIOR] * (offers + 1)
            ),
            logging,
            prices,
            typical * log.revenue.mean() / sample.revenue.mean() if bought.any() else typical,
        )

    def examine(self, part: Part) -> Evidence:
        log, position = part.log, np.arange(part.rows.start, part.rows.stop)
        context = self.describer.context(self.describer.encoder.from_log(log), position)
        chances, units, logging = np.ones((3, len(log), len(self.prices)))
        fold = _folds(log, position)
        if self.logging:
            logging = self.logging.predict(context, fold)
        for offer in range(len(self.prices)):
            shown = self.describer.shown(context, np.full(len(log), offer))
            chances[:, offer] = self.purchase.predict(shown, fold)[:, 1]
            units[:, offer] = self.units.predict(shown, fold)[:, 0]
        # Below this an estimated propensity is a guess, and its inverse would be a wild one.
        least = min(0.02 / len(self.prices), 20 / self.describer.sessions)
        shown_at = (np.arange(len(log)), log.offer)
        return Evidence(
            log.offer,
            log.revenue,
            np.maximum(logging[shown_at], least) if log.propensity is None else log.propensity,
            chances * units * (self.prices * self.level),
            chances[shown_at],
            (logging < least) | (self.describer.mix == 0),
            None if log.member is None else _clusters(_identities(log, position)),
            self.describer.mix[log.offer] if self.logging else None,
        )


def _identities(log: Log, position: np.ndarray) -> np.ndarray:
    """A number for each session's member, or one of its own for a session without."""
    own = position.astype(np.uint64)
    return own if log.member is None else np.where(log.member == 0, own, log.member)


def _clusters(identities: np.ndarray) -> np.ndarray | None:
    distinct, cluster = np.unique(identities, return_inverse=True)
    return cluster if len(distinct) < len(identities) else None


def _folds(log: Log, position: np.ndarray) -> np.ndarray:
    """Scrambled, so that offers served in turn cannot line up with folds. A member stays in one fold."""
    mixed = _identities(log, position) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(40)).astype(np.intp) % FOLDS


def _relevance(rows: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each column's absolute correlation with `target`, which picks the traits where there are too many."""
    centred = target - target.mean()
    columns = (np.nan_to_num(column.astype(float)) for column in rows.T)
    return np.array([abs(centred @ c) / (c.std() * centred.std() * len(c) or 1) for c in columns])
