"""The one auditor: how a run kept each promise, for the simulator and the replay alike."""

from offerpilot.campaign import Campaign
from offerpilot.policy.constraints import CONSTRAINTS
from offerpilot.policy.runs import Run


def audit(campaign: Campaign, run: Run) -> dict[str, float]:
    """Every constraint's findings, under the names that its own `audit` gives."""
    return {name: value for each in CONSTRAINTS for name, value in each.audit(campaign, run).items()}
