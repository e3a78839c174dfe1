"""An archive's sessions, added up to the units that were randomised: flights or members."""

from dataclasses import dataclass, replace

import numpy as np

from offerpilot.impact.common.columns import complete_rows, indicator, renumber, require, require_complete
from offerpilot.impact.experiments.contrast import Contrast, Measures, contrast
from offerpilot.tables import Columns, Labels, Table

UNSOLD_SHARE = 0.1  # A stock that was last seen with more of its sessions to come may still be on sale.
USUAL_SALE = 0.9  # The quantile of stocks' selling times that counts as the usual one.


@dataclass(frozen=True)
class Units:
    """A row for each unit, stage and arm, since a ramp moves some units. `row` places each session."""

    sessions: np.ndarray
    row: np.ndarray
    bandit: np.ndarray
    strata: np.ndarray
    clusters: np.ndarray

    def measures(self, y: np.ndarray, per: np.ndarray | None = None) -> Measures:
        """Totals of the archive's columns."""
        totals = [None if each is None else np.bincount(self.row, each[self.sessions]) for each in (y, per)]
        return Measures(totals[0], totals[1], strata=self.strata, clusters=self.clusters)  # type: ignore[arg-type]

    def compare(self, measures: Measures) -> Contrast:
        """Stages count by their bandit units, so the effect times those units is the bandit's total gain."""
        return contrast(measures, np.flatnonzero(~self.bandit), np.flatnonzero(self.bandit), on_treated=True)


@dataclass(frozen=True)
class Sessions:
    """`split` marks the sessions that can be compared, and `stocked` those that sell a stock."""

    columns: Columns
    bandit: np.ndarray
    settled: np.ndarray
    split: np.ndarray
    stocked: np.ndarray
    notes: list[str]

    @classmethod
    def read(cls, table: Table, by: str | None, timed: bool) -> Sessions:
        """Columns that older archives lack are optional."""

        def optional(*names: str) -> list[str]:
            return [name for name in names if table.has(name)]

        numbers = ["share", "revenue", "quantity", *optional("settled", "unit_cost", "stock_to_come")]
        columns = table.read(
            numbers + (optional("price", "list_price") if by else []),
            ["group", "member_id", *optional("stock", "offer_id"), *filter(None, [by])],
            ["time"] if timed else optional("time") if table.has("stock_to_come") else [],
        )
        share, groups = columns.numbers["share"], columns.labels["group"]
        split = (share > 0) & (share < 1)
        require(
            split.any(), "no session was served under a split; start one with, say, `offerpilot rollout 10%`"
        )
        # Purchases are reported sooner than declines expire, so the newest outcomes flatter both arms.
        settled = np.isfinite(columns.numbers["revenue"] + columns.numbers["quantity"])
        settled &= columns.numbers.get("settled", 1) == 1
        known = (groups.codes >= 0) & np.isfinite(share)
        bandit, sold = (
            in_group(groups, "bandit"),
            {name: columns.numbers[name] for name in ("revenue", "quantity")},
        )
        arms = {"sessions of the bandit": split & bandit, "sessions of the control": split & known & ~bandit}
        require_complete(sold, complete_rows(sold)[0], arms)
        stock = columns.labels.get("stock")
        found = cls(
            columns,
            bandit,
            settled,
            split & known & settled,
            np.zeros(columns.rows, bool) if stock is None else stock.codes >= 0,
            [],
        )
        found = found.without(~known, "whose arm is unknown")
        found = found.without(known & ~split, "served while everyone was in one arm")
        found = found.without(known & split & ~settled, "too recent to have settled")
        require(found.split.any(), "too early to compare the arms: no session of the split has settled yet")
        return found.without(found._on_sale(), "of flights too recent to have closed")

    def without(self, rows: np.ndarray, why: str) -> Sessions:
        if not (count := np.count_nonzero(rows)):
            return self
        return replace(
            self, split=self.split & ~rows, notes=[*self.notes, f"Left out {count:,} sessions {why}."]
        )

    @property
    def noun(self) -> str:
        """What was randomised."""
        stocked = self.stocked[self.split]
        return "flight" if stocked.all() else "flight or member" if stocked.any() else "member"

    def margin(self) -> np.ndarray | None:
        """None where no session has a unit cost."""
        numbers = self.columns.numbers
        cost = np.nan_to_num(numbers.get("unit_cost", 0.0))
        return (
            numbers["revenue"] - cost * numbers["quantity"]
            if np.ndim(cost) and cost[self.split].any()
            else None
        )

    def ids(self, rows: np.ndarray) -> np.ndarray:
        """A number for each row's stock, or else its member, or else the session itself."""
        members = self.columns.labels["member_id"]
        ids = members.codes[rows].astype(np.int64)
        anonymous = ids < 0
        ids[anonymous] = len(members.levels) + np.arange(np.count_nonzero(anonymous))
        if (stocked := self.stocked[rows]).any():
            ids[stocked] = ids.max() + 1 + self.columns.labels["stock"].codes[rows[stocked]]
        return ids

    def stages(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of each stage, and each row's stage. Flights and members never share one."""
        share = self.columns.numbers["share"][rows]
        shares = np.unique(share[np.append(True, share[1:] != share[:-1])])
        keys, stage = renumber(2 * np.searchsorted(shares, share) + self.stocked[rows])
        return shares[keys // 2], stage

    def units(self, inside: np.ndarray | None = None) -> tuple[np.ndarray, Units]:
        """The stages' shares and the units, counting only the sessions `inside` a group if one is given."""
        rows = np.flatnonzero(self.split)
        ids, (shares, stage) = self.ids(rows), self.stages(rows)
        keys = (ids * len(shares) + stage) * 2 + self.bandit[rows]
        if inside is not None:
            rows, keys = rows[inside[rows]], keys[inside[rows]]
        keys, row = renumber(keys)
        clusters, strata = np.divmod(keys >> 1, len(shares))
        return shares, Units(rows, row, keys & 1 == 1, strata, clusters)

    def _on_sale(self) -> np.ndarray:
        """The sessions of every stock that opened with or after the oldest one still on sale.

        A policy that keeps seats for later looks poor until its flights close. The cut is by opening
        time, which neither arm can move.
        """
        columns, none = self.columns, np.zeros(self.columns.rows, bool)
        if not (self.stocked.any() and "time" in columns.times and "stock_to_come" in columns.numbers):
            return none
        rows = np.flatnonzero(self.stocked)
        stock, time = columns.labels["stock"], columns.times["time"]
        opened, last, most, least = np.full((4, len(stock.levels)), np.nan)
        for ends, values in (((opened, last), time), ((least, most), columns.numbers["stock_to_come"])):
            np.fmin.at(ends[0], stock.codes[rows], values[rows])
            np.fmax.at(ends[1], stock.codes[rows], values[rows])
        if not (unsold := (least > UNSOLD_SHARE * most) & np.isfinite(opened)).any():
            return none
        usual = np.nanquantile(last - opened, USUAL_SALE)
        cut = opened[unsold & (opened >= np.nanmax(last) - usual)].min(initial=np.inf)
        recent = self.split & self.stocked & (opened[stock.codes] >= cut)
        return recent if (self.split & ~recent).any() else none


def in_group(groups: Labels, name: str) -> np.ndarray:
    return indicator(groups, [level for level in groups.levels if level.lower() == name])
