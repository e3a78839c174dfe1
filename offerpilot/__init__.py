"""Pick a discount for each customer, and hold a floor on revenue per unit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offerpilot.campaign import load_campaign as load_campaign
    from offerpilot.errors import InputError as InputError

# Loaded on first use, so that `--help` and a serving worker pay only for what they run.
_HOMES = {
    "load_campaign": "offerpilot.campaign",
    "InputError": "offerpilot.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'offerpilot' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
