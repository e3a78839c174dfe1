"""Pick a discount for each customer, and hold a floor on revenue per unit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from offerpilot.forks import guard_forks

if TYPE_CHECKING:
    from offerpilot import impact as impact
    from offerpilot.campaign import load_campaign as load_campaign
    from offerpilot.draft.draft import init as init
    from offerpilot.errors import InputError as InputError
    from offerpilot.models.bundle import load_model as load_model
    from offerpilot.models.training import train as train
    from offerpilot.offline_eval.evaluation import evaluate as evaluate
    from offerpilot.offline_eval.sweeps import sweep as sweep
    from offerpilot.records.explaining import explain as explain
    from offerpilot.records.forgetting import forget as forget
    from offerpilot.service.admin import publish as publish
    from offerpilot.service.admin import rollback as rollback
    from offerpilot.service.admin import rollout as rollout
    from offerpilot.service.runtime.server import serve as serve
    from offerpilot.sidecar.loop import run_sidecar as run_sidecar
    from offerpilot.simulation.simulate import sample_log as sample_log
    from offerpilot.simulation.simulate import simulate as simulate

# Loaded on first use, so that `--help` and a serving worker pay only for what they run.
_HOMES = {
    "serve": "offerpilot.service.runtime.server",
    "rollout": "offerpilot.service.admin",
    "publish": "offerpilot.service.admin",
    "rollback": "offerpilot.service.admin",
    "evaluate": "offerpilot.offline_eval.evaluation",
    "sweep": "offerpilot.offline_eval.sweeps",
    "simulate": "offerpilot.simulation.simulate",
    "sample_log": "offerpilot.simulation.simulate",
    "train": "offerpilot.models.training",
    "init": "offerpilot.draft.draft",
    "run_sidecar": "offerpilot.sidecar.loop",
    "explain": "offerpilot.records.explaining",
    "forget": "offerpilot.records.forgetting",
    "load_model": "offerpilot.models.bundle",
    "load_campaign": "offerpilot.campaign",
    "InputError": "offerpilot.errors",
}
__all__ = [*_HOMES, "impact"]

guard_forks()


def __getattr__(name: str) -> Any:
    if name == "impact":
        return import_module("offerpilot.impact")
    if name not in _HOMES:
        raise AttributeError(f"module 'offerpilot' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
