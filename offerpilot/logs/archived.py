"""Which of an archive's sessions make a history to learn from."""

from typing import TYPE_CHECKING, cast

from offerpilot.campaign import Campaign, LogColumns
from offerpilot.columns.engine import literal
from offerpilot.errors import InputError
from offerpilot.tables import Table

if TYPE_CHECKING:
    from offerpilot.archive.sessions import ArchiveTable

# With fewer draws than this, as in shadow, the offers of the caller's own system are the better evidence.
MIN_DRAWS = 200
_DRAWN = """coalesce("group" = 'bandit' and reason not in ('fallback', 'repeat') and propensity > 0, false)"""


def as_history(
    campaign: Campaign, table: Table, randomised: bool
) -> tuple[Table, LogColumns, tuple[str, ...]]:
    """The rows to read, the names of their columns, and a note on each kind of row left out."""
    if not hasattr(table, "settings"):
        return table, campaign.log, ()
    table = cast("ArchiveTable", table)
    kinds = f"""case
        when not settled then 'whose outcomes are not all in yet'
        when "group" is null then 'whose decision was lost'
        when offer_id not in ({", ".join(map(literal, campaign.offer_ids))}) then 'of retired offers'
        when {_DRAWN} then 'drawn'
        else 'whose offer the bandit did not draw' end"""
    counts = table.count_by(kinds)
    drawn, undrawn = counts.pop("drawn", 0), "whose offer the bandit did not draw"
    only_drawn = undrawn not in counts or (randomised and drawn >= MIN_DRAWS)
    kept = drawn if only_drawn else drawn + counts.pop(undrawn)
    notes = tuple(f"Left out {count:,} archived sessions {kind}." for kind, count in sorted(counts.items()))
    if not kept:
        wait = f"An unanswered offer counts as a decline after {table.settings.open_seconds:g} s of serving."
        raise InputError(" ".join([f"{table.origin} has no sessions to use yet.", *notes, wait]))
    names = LogColumns(
        offer="offer_id",
        quantity="quantity",
        revenue="revenue",
        session="session_id",
        member="member_id",
        time="time",
        # A control session's logged 1 would claim that the other offers were tried on its like.
        propensity="propensity" if only_drawn else None,
    )
    return table.where(f"{kinds} in ('drawn', {literal('drawn' if only_drawn else undrawn)})"), names, notes
