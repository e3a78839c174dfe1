"""A rollout's effect and prices in each group of a field."""

from dataclasses import replace
from typing import Any

import numpy as np

from offerpilot.impact.common import subgroups
from offerpilot.impact.common.columns import require
from offerpilot.impact.common.result import Exhibit
from offerpilot.impact.experiments.comparisons import (
    group_effect,
)
from offerpilot.impact.rollouts.horizon import FollowUp
from offerpilot.impact.rollouts.prices import price_audit
from offerpilot.impact.rollouts.sessions import Sessions
from offerpilot.progress import progress
from offerpilot.tables import Labels, Table

OUTCOMES = {"group", "revenue", "quantity", "status", "offer_id", "price", "reason"}


def field_column(table: Table, name: str) -> str:
    """An archive keeps a field that shares a name with one of its own columns under `context.NAME`."""
    column = table.column(f"context.{name}" if table.has(f"context.{name}") else name).name
    require(
        column.lower() not in OUTCOMES, f"cannot group by {name!r}: the groups must be fixed before the offer"
    )
    return column


def by_group(
    sessions: Sessions,
    measured: np.ndarray | FollowUp,
    groups: Labels,
    field: str,
    outcome: str,
    planned_size: int,
    sound: bool,
    notes: list[str],
) -> tuple[dict[str, Any], str, list[Exhibit]]:
    """`measured` is each session's money, or the members followed over a horizon.

    A flight holds more passengers of some groups than of others, so with stock the effect is per session.
    """
    per_session = sessions.noun != "member" and not isinstance(measured, FollowUp)
    outcome = outcome.replace(sessions.noun, "session") if per_session else outcome

    def measure(name: str, inside: np.ndarray) -> subgroups.GroupEffect:
        if isinstance(measured, FollowUp):
            return group_effect(name, measured.compare(measured.whole, inside), planned_size, measured.whole)
        require((inside & sessions.split).any(), "it has no session under a split")
        units = sessions.units(inside)[1]
        totals = units.measures(measured)
        if per_session:  # One scale for both arms, since selling out may end a flight's sessions early.
            totals = replace(totals, y=totals.y * (len(totals.y) / len(units.row)))
        return group_effect(name, units.compare(totals), planned_size, totals)

    with progress("Comparing groups"):
        effects = subgroups.each_group(groups, field, measure, notes)
        prices, price_p, price_text, exhibits = price_audit(sessions, groups, field)
    rows, (p_value, pair) = subgroups.group_rows(effects, len(effects), sound), subgroups.differ(effects)
    text = subgroups.difference_text(field, p_value, pair)
    summary = {
        "field": field,
        "outcome": outcome,
        "p_value": p_value,
        "groups": rows,
        "price_p_value": price_p,
        "prices": prices,
    }
    return summary, f"{text} {price_text}", [subgroups.group_exhibit(field, rows, outcome, text), *exhibits]
