"""No offer is priced under its unit cost (P5). The score already counts the cost, so nothing is charged."""

from typing import TYPE_CHECKING, Any

from offerpilot.campaign import Campaign
from offerpilot.jit import inner
from offerpilot.policy.records import Accounts, Context, bar, ruling

if TYPE_CHECKING:
    from offerpilot.policy.runs import Run

TITLE, CODE, REASONS, LEGS = "unit cost", 4, ("unit_cost",), 0
STATE: list[tuple[str, str]] = []


def settings(campaign: Campaign) -> dict[str, Any]:
    return {}


def accounts(campaign: Campaign) -> tuple[Accounts | None, ...]:
    return ()


@inner
def limit(context: Context, me: int, first: int) -> None:
    if context.session.cost:
        context.session.may_pass = True
    for option in context.options:
        if option.price < context.session.cost:
            bar(option, ruling(me, 0))


def audit(campaign: Campaign, run: Run) -> dict[str, float]:
    return {"under_cost": int((run.offered & (run.price < run.cost)).sum())}
