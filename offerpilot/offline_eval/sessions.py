"""Logged sessions in the evaluator's terms: what each offer would pay, and what really happened."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.campaign.terms import Candidates
from offerpilot.logs import Log

PART_ROWS = 1 << 16
MIN_STOCKS = 20  # with fewer, their spread says too little to base an interval on


@dataclass(frozen=True)
class Sessions:
    """Some of the evaluated sessions, in order. Tables are [sessions, offers], and money is per unit."""

    campaign: Campaign
    log: Log
    position: np.ndarray  # each session's place in the evaluated period
    by_stock: bool = False  # whether a stock's sessions count as one observation

    def __len__(self) -> int:
        return len(self.log)

    @cached_property
    def _candidates(self) -> Candidates:
        return self.log.candidates(self.campaign)

    @cached_property
    def price(self) -> np.ndarray:
        return self._candidates.price / self.campaign.scale

    @cached_property
    def list_price(self) -> np.ndarray:
        return self._candidates.list_price / self.campaign.scale

    @cached_property
    def floor(self) -> np.ndarray:
        return self._candidates.floor / self.campaign.scale

    @cached_property
    def cost(self) -> np.ndarray:
        return self._candidates.cost / self.campaign.scale

    @cached_property
    def margin(self) -> np.ndarray:
        return self.price - self.cost[:, None]

    @property
    def cap(self) -> np.ndarray:
        """The most units in one sale, whatever is left; 0 where the offer is not eligible."""
        return self._candidates.cap

    @cached_property
    def left(self) -> np.ndarray:
        """Units in stock, without end for a session that has no stock."""
        log = self.log
        if log.stock is None or log.stock_left is None:
            return np.full(len(self), np.inf)
        return np.where((log.stock.codes < 0) | np.isnan(log.stock_left), np.inf, log.stock_left)

    @cached_property
    def allowed(self) -> np.ndarray:
        """The offers that the service could make: eligible, in stock and not under cost."""
        return (self.cap > 0) & (self.margin >= 0) & (self.left > 0)[:, None]

    @cached_property
    def shown(self) -> np.ndarray:
        """Whether the session saw one of the campaign's offers, at the price that it has now."""
        log = self.log
        listed = (log.offer >= 0) & (log.offer < len(self.campaign.offers))
        return listed if log.price is None else listed & np.isnan(log.price)

    @cached_property
    def offer(self) -> np.ndarray:
        """A column for each session, which means something only where one was `shown`."""
        return self.log.offer.clip(0, len(self.campaign.offers) - 1)

    def at_offer(self, table: np.ndarray) -> np.ndarray:
        return table.take(np.arange(0, table.size, table.shape[1]) + self.offer)

    @cached_property
    def earned(self) -> np.ndarray:
        """The margin that each session really made."""
        return self.log.revenue - self.cost * self.log.quantity

    @cached_property
    def kept(self) -> np.ndarray:
        """The share of each purchase that fits the caps of the offer, the session and the stock."""
        cap = self.at_offer(self.cap)
        limit = np.minimum(np.where(cap < self.campaign.pricing.max_quantity, cap, np.inf), self.left)
        over = self.log.quantity > limit
        return np.divide(limit, self.log.quantity, out=np.ones(len(self)), where=over) * self.shown

    @cached_property
    def cluster(self) -> np.ndarray | None:
        """A number shared by sessions that count as one observation, or None if each is its own."""
        if self.log.member is None and not self.by_stock:
            return None
        distinct, cluster = np.unique(self._identity, return_inverse=True)
        return cluster if len(distinct) < len(self) else None

    def fold(self, folds: int) -> np.ndarray:
        """Scrambled, so that offers served in turn cannot line up with folds. A cluster stays in one."""
        return _scrambled(self._identity) % folds

    @cached_property
    def _identity(self) -> np.ndarray:
        return _identities(self.log, self.position, self.by_stock)


def count_stocks(log: Log) -> int:
    return 0 if log.stock is None else int(np.count_nonzero(np.bincount(log.stock.codes + 1)[1:]))


def sample(campaign: Campaign, log: Log, position: np.ndarray) -> Sessions:
    return Sessions(campaign, log[position], position, count_stocks(log) >= MIN_STOCKS)


def parts(campaign: Campaign, log: Log, consecutive: bool = False) -> Iterator[Sessions]:
    """The period in parts that bound memory. Unless `consecutive`, no stock or member is divided."""
    count, position = -(-len(log) // PART_ROWS), np.arange(len(log))
    by_stock = count_stocks(log) >= MIN_STOCKS
    if consecutive or count == 1 or (log.member is None and log.stock is None):
        for run in (slice(start, start + PART_ROWS) for start in range(0, len(log), PART_ROWS)):
            yield Sessions(campaign, log[run], position[run], by_stock)
        return
    # Other bits than those that pick the fold.
    part = (_scrambled(_identities(log, position, log.stock is not None)) >> 8) % count
    ends = np.bincount(part).cumsum()
    for rows in np.split(np.argsort(part.astype(np.uint16), kind="stable"), ends[:-1]):
        if len(rows):
            yield Sessions(campaign, log[rows], rows, by_stock)


def _identities(log: Log, position: np.ndarray, by_stock: bool) -> np.ndarray:
    identity = position.astype(np.uint64)
    if log.member is not None:
        identity = np.where(log.member == 0, identity, log.member)
    if by_stock and log.stock is not None:
        # Stocks count down from the top, away from the positions.
        identity = np.where(log.stock.codes < 0, identity, ~log.stock.codes.astype(np.uint64))
    return identity


def _scrambled(identity: np.ndarray) -> np.ndarray:
    """The top 24 bits of a multiply-and-shift hash, with SplitMix64's constants."""
    mixed = identity * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(40)).astype(np.intp)
