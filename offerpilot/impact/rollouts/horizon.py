"""Revenue per member over the time since first exposure: does a discount only bring purchases forward?"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common.columns import complete_rows, dropped_notes, renumber, require
from offerpilot.impact.common.inference import Estimate, direction
from offerpilot.impact.common.periods import DAY
from offerpilot.impact.common.result import Exhibit, Rows
from offerpilot.impact.experiments.comparisons import comparison, interval
from offerpilot.impact.experiments.contrast import Contrast, Measures, contrast
from offerpilot.impact.rollouts import plots
from offerpilot.impact.rollouts.sessions import Sessions, in_group
from offerpilot.reports import Check
from offerpilot.tables import Source, open_table
from offerpilot.text import number

CHECKPOINTS = (7, 14, 30, 60, 90, 180)  # Days.
SPENDING = ("member_id", "time", "revenue")
LASTING_ARMS = "Lasting arms"
MAX_MOVED = 0.1  # Of the control members, to the bandit.
MONTH_DAYS = range(28, 32)


@dataclass(frozen=True)
class FollowUp:
    """Members followed for the whole horizon. `first` is the session of each one's first exposure."""

    first: np.ndarray
    control: np.ndarray
    bandit: np.ndarray
    totals: dict[float, Measures]  # Revenue to date, by days since exposure.
    checks: list[Check]
    notes: list[str]

    @property
    def whole(self) -> Measures:
        return self.totals[max(self.totals)]

    @property
    def buyers(self) -> list[int]:
        return [int(np.count_nonzero(self.whole.y[arm])) for arm in (self.control, self.bandit)]

    def compare(self, measures: Measures, inside: np.ndarray | None = None) -> Contrast:
        """`inside` marks a group's sessions. A member belongs where they first did."""
        arms = [
            arm if inside is None else arm[inside[self.first[arm]]] for arm in (self.control, self.bandit)
        ]
        return contrast(measures, arms[0], arms[1], on_treated=True)

    def reading(self, planned_size: int) -> tuple[dict[str, object], str, Exhibit]:
        """The effect to date at each checkpoint, and what became of the first one's afterwards."""

        def measure(measures: Measures) -> tuple[Estimate, dict[str, object]]:
            found = self.compare(measures)
            estimate = interval(found, planned_size, measures)
            return estimate, {**comparison(found, estimate), "verdict": direction(estimate)}

        found = {days: measure(measures) for days, measures in self.totals.items()}
        rows: Rows = [{"days": days, **row} for days, (_, row) in found.items()]
        details: dict[str, object] = {
            "days": max(found),
            "members": len(self.control) + len(self.bandit),
            "checkpoints": rows,
        }
        text = ""
        if len(found) > 1:
            early, first = min(found), found[min(found)][0]
            later, details["later"] = measure(replace(self.whole, y=self.whole.y - self.totals[early].y))
            text = f"In the first {early:g} days the effect is {number(first.effect)} ({first.interval}), "
            text += f"and in the days after them {number(later.effect)} ({later.interval})."
            if direction(first) == "positive" and direction(later) == "negative":
                text += " So the bandit's offers bring forward purchases that would have come later."
        columns = ("days", "effect", "low", "high")
        return (
            details,
            text,
            Exhibit(
                "Extra revenue per member since first exposure", rows, columns, partial(plots.over_time, rows)
            ),
        )


def follow(sessions: Sessions, days: float, spending: Source | None) -> FollowUp:
    """Each member keeps the arm of their first session under a split, whatever they are shown later."""
    columns, notes = sessions.columns, []
    members, time, share = columns.labels["member_id"], columns.times["time"], columns.numbers["share"]
    exposed = (share > 0) & (share < 1) & (columns.labels["group"].codes >= 0)
    known = (members.codes >= 0) & np.isfinite(time)
    if lost := np.count_nonzero(exposed & ~known):
        notes.append(f"The horizon leaves out {lost:,} sessions with no member id or no time.")
    rows = np.flatnonzero(exposed & known)
    require(len(rows), "a horizon needs member ids and times, and no session of the split has both")
    began = np.full(len(members.levels), np.inf)
    np.minimum.at(began, members.codes[rows], time[rows])
    first = np.full(len(began), -1)
    earliest = rows[time[rows] == began[members.codes[rows]]]
    first[members.codes[earliest]] = earliest

    who, age = members.codes[known], time[known] - began[members.codes[known]]
    purchases = [(who, age, np.nan_to_num(columns.numbers["revenue"][known]))]
    end = time[known & sessions.settled].max(initial=-np.inf)
    if spending is not None:
        other, until = _other_spending(spending, members.levels, began, notes)
        purchases.append(other)
        if end < min(until, began[np.isfinite(began)].max() + days * DAY) - DAY:
            notes.append("The archive ends before the other spending does, and is taken to be whole.")
        end = until
    followed = np.flatnonzero(began + days * DAY <= end)
    longest = max((end - began.min()) / DAY, 0)
    require(
        len(followed),
        f"too early for a horizon of {days:g} days: the first member was "
        f"exposed {longest:.1f} days before the data ends",
    )
    if young := np.count_nonzero(first >= 0) - len(followed):
        notes.append(
            f"The horizon leaves out {young:,} members first exposed in the data's last {days:g} days."
        )

    def total(until: float) -> np.ndarray:
        sums = (
            np.bincount(who, paid * ((age >= 0) & (age < until * DAY)), len(began))
            for who, age, paid in purchases
        )
        return sum(sums, np.zeros(len(began)))[followed]

    first = first[followed]
    flights = renumber(sessions.ids(first))[1] if sessions.stocked[first].any() else None
    strata, bandit = sessions.stages(first)[1], sessions.bandit[first]
    totals = {
        until: Measures(total(until), strata=strata, clusters=flights)
        for until in (*(d for d in CHECKPOINTS if d < days), days)
    }
    shown = sessions.bandit[known] & (age >= 0) & (age < days * DAY)
    moved = np.bincount(who[shown], minlength=len(began))[followed] > 0
    control, check = _controls(
        ~bandit, in_group(columns.labels["group"], "holdout")[first], moved, flights is not None, notes
    )
    return FollowUp(first, np.flatnonzero(control), np.flatnonzero(bandit), totals, [check], notes)


def _controls(
    control: np.ndarray, holdout: np.ndarray, moved: np.ndarray, by_flight: bool, notes: list[str]
) -> tuple[np.ndarray, Check]:
    """A ramp hands control members to the bandit, which hides its effect. The holdout stays where it is."""
    if not by_flight and holdout.any() and moved[control].mean() > MAX_MOVED:
        notes.append(
            "A ramp moved control members to the bandit, so the horizon compares with the holdout alone."
        )
        control = holdout
    share = moved[control].mean() if control.any() else 0.0
    text = f"{share:.0%} of the control members met the bandit within the horizon"
    if by_flight:
        return control, Check(
            LASTING_ARMS, None, f"{text}: each flight draws anew, so this is the effect of the first."
        )
    if share > MAX_MOVED:
        return control, Check(
            LASTING_ARMS, False, f"{text}, which hides its effect. Keep a holdout as you ramp."
        )
    return control, Check(LASTING_ARMS, True, f"{text}.")


def _other_spending(
    source: Source, members: list[str], began: np.ndarray, notes: list[str]
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], float]:
    """Each purchase's member, time since their exposure and amount, and when the table ends."""
    table, (member, when, amount) = open_table(source), SPENDING
    if not all(map(table.has, SPENDING)):
        raise InputError(
            f"{table.origin} needs the columns {', '.join(SPENDING)}, to count as other spending"
        )
    columns = table.read([amount], [member], [when])
    keep, lost = complete_rows({**columns.numbers, **columns.labels, **columns.times})
    notes += [f"Other spending: {note}" for note in dropped_notes(lost, columns.rows)]
    ids, time, paid = columns.labels[member][keep], columns.times[when][keep], columns.numbers[amount][keep]
    places = {name: code for code, name in enumerate(members)}
    who = np.array([places.get(name, -1) for name in ids.levels])[ids.codes]
    ours = who >= 0
    require(ours.any(), f"no {member} of {table.origin} is in the archive; both must spell their ids alike")
    if strangers := np.count_nonzero(~ours):
        notes.append(f"Other spending: left out {strangers:,} rows of members who are not in the archive.")
    start, end = began[who[ours]], time.max()
    if not (time % DAY).any():
        steps = set(np.diff(np.unique(time)) / DAY)
        require(
            len(steps) < 2 or not steps <= set(MONTH_DAYS),
            f"{table.origin} is dated by the month, too coarse to tell "
            "spending before an offer from that after it",
        )
        notes.append(
            "Other spending has dates without times, so all of the day of first exposure counts as after it."
        )
        start, end = np.floor(start / DAY) * DAY, end + DAY
    return (who[ours], time[ours] - start, paid[ours]), end
