"""The settings that a sweep tries: the campaign as written, then one thing changed at a time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from offerpilot.campaign import Campaign
from offerpilot.errors import InputError, suggestion
from offerpilot.offline_eval.options import as_list, as_number, as_seed

KNOBS = ("floor", "floor_share", "floor_window", "window", "min_share", "window_risk")
CURRENT = "as written"
MAX_SETTINGS, MAX_SEEDS = 1_000, 100
USUAL_RISKS = (0.005, 0.02, 0.1, 1.0)
FLOOR_STEPS = 12  # a usual floor moves by this part of the range of prices


class Plan(NamedTuple):
    settings: dict[str, Campaign]  # by label, the current one first
    seeds: list[int]  # those asked for
    skipped: dict[str, str]  # settings asked for that are impossible, and why


def plan(campaign: Campaign, vary: Mapping[str, Any] | None) -> Plan:
    if not isinstance(vary, Mapping | None):
        raise InputError(f'vary is {vary!r}; give values by name, as in {{"floor": [0.0158, 0.0162]}}')
    given = {
        str(knob).lstrip("-").replace("-", "_"): as_list(values) for knob, values in (vary or {}).items()
    }
    known = (*KNOBS, "seed")
    for knob in given.keys() - known:
        raise InputError(f"cannot vary {knob!r}{suggestion(knob, known)}; choose from {', '.join(known)}")
    seeds = given.pop("seed", [])
    tried = given or _usual(campaign)
    for kind, count, limit in (
        ("settings", sum(map(len, tried.values())), MAX_SETTINGS),
        ("seeds", len(seeds), MAX_SEEDS),
    ):
        if count > limit:
            raise InputError(f"{count:,} {kind} is more than the limit of {limit:,}")
    settings, skipped, seen = {CURRENT: campaign}, {}, {campaign.model_dump_json()}
    for knob, value in ((knob, _value(knob, value)) for knob, values in tried.items() for value in values):
        label = f"{knob} {value}" if isinstance(value, str) else f"{knob} {value:.10g}"
        try:
            changed = campaign.changed(**{knob: value})
        except InputError as error:
            skipped[label] = str(error).removeprefix("campaign: ")
            continue
        if (key := changed.model_dump_json()) not in seen:
            seen.add(key)
            settings[label] = changed
    if given and skipped and len(settings) == 1:
        raise InputError(next(iter(skipped.values())))
    # A neighbour of a valid campaign may be impossible, which is news only if it was asked for.
    return Plan(settings, list(dict.fromkeys(map(as_seed, seeds))), skipped if given else {})


def _value(knob: str, given: Any) -> float | str:
    duration = knob == "floor_window" and isinstance(given, str) and given[-1:].isalpha()
    return given if duration else as_number(knob, given)


def _usual(campaign: Campaign) -> dict[str, list[Any]]:
    rules, pricing, default = campaign.constraints, campaign.pricing, campaign.price_list.default
    step = float(default.price.max() - default.price.min()) / FLOOR_STEPS
    tried: dict[str, list[Any]] = {}
    for knob, floor, unit in (
        ("floor", pricing.floor, campaign.scale),
        ("floor_share", pricing.floor_share, default.list_price[0]),
    ):
        if floor:
            tried[knob] = [float(f"{floor + k * step / unit:.6g}") for k in (-2, -1, 1, 2)]
            tried["window_risk"] = list(USUAL_RISKS)
    tried["window"] = [max(rules.window // 2, 1), rules.window * 2]
    tried["min_share"] = [round(rules.min_share * k, 9) for k in (0.5, 1.5)]
    return tried
