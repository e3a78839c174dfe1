"""Did it work? Experiments and quasi-experiments, each a function that returns a `Result`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offerpilot.impact.differences import did as did
    from offerpilot.impact.discontinuity import rd as rd
    from offerpilot.impact.experiment import ab as ab
    from offerpilot.impact.matching import match as match
    from offerpilot.impact.planning import power as power
    from offerpilot.impact.ramp import rollout as rollout
    from offerpilot.impact.result import Result as Result
    from offerpilot.impact.samples import sample as sample
    from offerpilot.impact.synthetic import synth as synth
    from offerpilot.impact.targeting import uplift as uplift
    from offerpilot.impact.worth import value as value

# Loaded on first use, so that one method does not pay for another's libraries.
_HOMES = {
    "ab": "experiment",
    "did": "differences",
    "match": "matching",
    "power": "planning",
    "rd": "discontinuity",
    "Result": "result",
    "rollout": "ramp",
    "sample": "samples",
    "synth": "synthetic",
    "uplift": "targeting",
    "value": "worth",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
