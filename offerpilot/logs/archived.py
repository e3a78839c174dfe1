"""Which of an archive's sessions make a history to learn from."""

from typing import TYPE_CHECKING

from offerpilot.campaign import Campaign
from offerpilot.columns.engine import literal
from offerpilot.errors import InputError
from offerpilot.logs.log import TERMS

if TYPE_CHECKING:
    from offerpilot.archive.sessions import ArchiveTable

# With fewer draws than this, as in shadow, the offers of the caller's own system are the better evidence.
MIN_DRAWS = 200
_DRAWN = """coalesce("group" = 'bandit' and reason not in ('fallback', 'repeat') and propensity > 0, false)"""


class NoSessionsError(InputError):
    """An archive has nothing to learn from yet."""


def as_history(
    campaign: Campaign, table: ArchiveTable, randomised: bool
) -> tuple[ArchiveTable, dict[str, str], tuple[str, ...]]:
    """The rows to read, the column of each role, and a note on each kind of row left out."""
    kinds = f"""case
        when not settled then 'whose outcomes are not all in yet'
        when "group" is null then 'whose decision was lost'
        when price is null and offer_id not in ({", ".join(map(literal, campaign.offer_ids))})
            then 'of retired offers whose price is not known'
        when {_DRAWN} then 'drawn'
        else 'whose offer the bandit did not draw' end"""
    counts = table.count_by(kinds)
    drawn, undrawn = counts.pop("drawn", 0), "whose offer the bandit did not draw"
    only_drawn = undrawn not in counts or (randomised and drawn >= MIN_DRAWS)
    kept = drawn if only_drawn else drawn + counts.pop(undrawn)
    notes = tuple(f"Left out {count:,} archived sessions {kind}." for kind, count in sorted(counts.items()))
    if not kept:
        wait = f"An unanswered offer counts as a decline after {table.settings.open_seconds:g} s of serving."
        raise NoSessionsError(" ".join([f"{table.origin} has no sessions to use yet.", *notes, wait]))
    own = ["quantity", "revenue", "price", "time", *filter(table.has, [*TERMS, "unfilled"])]
    # A control session's logged 1 would claim that the other offers were tried on its like.
    own += ["propensity"] * only_drawn
    names = {role: role for role in own} | {role: f"{role}_id" for role in ("offer", "session", "member")}
    return table.where(f"{kinds} in ('drawn', {literal('drawn' if only_drawn else undrawn)})"), names, notes
