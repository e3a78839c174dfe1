"""Did it work? Experiments and quasi-experiments, each a function that returns a `Result`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offerpilot.impact.common.result import Result as Result
    from offerpilot.impact.discontinuity.rd import rd as rd
    from offerpilot.impact.experiments.ab import ab as ab
    from offerpilot.impact.experiments.power import power as power
    from offerpilot.impact.matching.match import match as match
    from offerpilot.impact.net_value import value as value
    from offerpilot.impact.panels.did import did as did
    from offerpilot.impact.panels.synth import synth as synth
    from offerpilot.impact.rollouts.rollout import rollout as rollout
    from offerpilot.impact.samples import sample as sample
    from offerpilot.impact.targeting.uplift import uplift as uplift

# Loaded on first use, so that one method does not pay for another's libraries.
_HOMES = {
    "ab": "experiments.ab",
    "did": "panels.did",
    "match": "matching.match",
    "power": "experiments.power",
    "rd": "discontinuity.rd",
    "Result": "common.result",
    "rollout": "rollouts.rollout",
    "sample": "samples",
    "synth": "panels.synth",
    "uplift": "targeting.uplift",
    "value": "net_value",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
