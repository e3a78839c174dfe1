"""How one campaign differs from another, and which differences a publish must stop at."""

from typing import Any, NamedTuple

from offerpilot.campaign import Campaign, Features
from offerpilot.errors import InputError
from offerpilot.service.settings import Settings

# The books are kept in these terms, so a campaign with other values is another campaign.
FIXED = ("pricing.floor", "pricing.floor_share", "constraints.window", "constraints.per", "money unit")
LARGEST_PRICE_RATIO = 2  # beyond this, a slip of the finger is likelier than a decision


class Change(NamedTuple):
    """None stands for a setting that is absent."""

    setting: str
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.setting}: {_shown(self.before)} -> {_shown(self.after)}"

    @property
    def mismatch(self) -> str:
        return f"{self.setting} is {_shown(self.after)} here and {_shown(self.before)} there"


def differences(stored: Campaign, given: Campaign) -> list[Change]:
    """Each setting that differs. The [log] section does not bear on serving."""
    old, new = _flat(stored), _flat(given)
    return [Change(key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]


def check_successor(stored: Campaign, given: Campaign, new_features: bool) -> None:
    """Refuse a campaign that the books or the callers could not follow."""
    if fixed := [change for change in differences(stored, given) if change.setting in FIXED]:
        raise InputError(
            f"the books in Redis were kept on other terms: {fixed[0].mismatch}. Rename the campaign"
        )
    added = dict(_kinds(given.features).items() - _kinds(stored.features).items())
    if added and not new_features:
        raise InputError(
            f"that model also needs {', '.join(sorted(added))}, and a request that lacks one would fail. "
            "Once check-in sends them, add --new-features"
        )


def price_jumps(stored: Settings, given: Campaign) -> list[str]:
    """Prices that more than double or halve. A new offer is held against the nearest of the current ones."""
    prices = [("the list price", stored.campaign.pricing.list_price, given.pricing.list_price)]
    for offer_id, price in zip(given.offer_ids, given.prices, strict=True):
        if offer_id in stored.campaign.offer_ids:
            prices.append((f"the price of {offer_id}", stored.offers[offer_id].price, price))
        else:
            nearest = min(max(price, min(stored.campaign.prices)), max(stored.campaign.prices))
            prices.append((f"with the new offer {offer_id}, the nearest price", nearest, price))
    return [
        f"{name} more than {'doubles' if after > before else 'halves'}, from {before:.12g} to {after:.12g}"
        for name, before, after in prices
        if before and after and max(before, after) > LARGEST_PRICE_RATIO * min(before, after)
    ]


def _shown(value: Any) -> str:
    return "absent" if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)


def _flat(campaign: Campaign) -> dict[str, Any]:
    sections = campaign.model_dump(mode="json", include={"pricing", "constraints", "serving"})
    flat = {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}
    flat |= {f"budget.{key}": value for key, value in campaign.budget or ()}
    for offer, price in zip(campaign.offers, campaign.prices, strict=True):
        flat[f"the price of {offer.id}"] = price
        flat[f"the max_quantity of {offer.id}"] = offer.max_quantity
    return (
        flat
        | {f"feature {name}": kind for name, kind in _kinds(campaign.features).items()}
        | {"money unit": 1 / campaign.scale}
    )


def _kinds(features: Features) -> dict[str, str]:
    return dict.fromkeys(features.numeric, "numeric") | dict.fromkeys(features.categorical, "categorical")
