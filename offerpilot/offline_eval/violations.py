"""How a replay kept the campaign's constraints, in the auditor's counts."""

from dataclasses import dataclass

from offerpilot.campaign import Campaign
from offerpilot.policy.audit import audit
from offerpilot.policy.runs import Run


@dataclass(frozen=True)
class Violations:
    """With segments, `windows`, `realised` and `campaign` are those of the scope that did worst."""

    windows: int
    expected: int  # windows whose PPP the policy's own model put under the floor
    realised: int  # windows under the floor with the replay's outcomes, real and simulated
    campaign: int  # sales after which realised PPP, with the reserve, was under the floor
    share: int  # windows in which some offer was short of min_share

    @classmethod
    def of(cls, campaign: Campaign, run: Run) -> Violations:
        found = audit(campaign, run)
        names = "windows", "expected_breaches", "breaches", "under_floor", "short_windows"
        return cls(*(int(found[name]) for name in names))
