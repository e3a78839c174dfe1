"""The campaign file: what is sold, at which prices, under which constraints."""

import math
import tomllib
from collections import Counter
from functools import cached_property
from os import PathLike
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from offerpilot.campaign.durations import seconds
from offerpilot.campaign.terms import PriceList
from offerpilot.errors import InputError, suggestion
from offerpilot.files import read_bytes
from offerpilot.labels import caseless, label

MAX_OFFERS = 256
MAX_FEATURES = 1_000
MAX_WINDOW = 5_000
MAX_FLOOR_WINDOW = 1_000_000
MAX_SEGMENTS = 10_000
MAX_QUANTITY = 10**9
MAX_EXACT = 2**53  # a double holds every whole number up to this
DAY = 86_400

Name = Annotated[str, Field(min_length=1, max_length=200)]
Amount = Annotated[float, Field(gt=0, le=1e12)]
Quantity = Annotated[int, Field(ge=1, le=MAX_QUANTITY)]


def _span(value: int | str) -> int | str:
    if isinstance(value, str):
        seconds(value)
    elif not 1 <= value <= MAX_FLOOR_WINDOW:
        raise ValueError(f'should be from 1 to {MAX_FLOOR_WINDOW:,} sessions, or a duration such as "1h"')
    return value


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}{suggestion(key, cls.model_fields)}")
        return given


class Pricing(Section):
    list_price: Amount | None = None
    floor: Amount | None = None
    floor_share: float | None = Field(default=None, gt=0, le=1)
    unit_cost: float = Field(default=0, ge=0, le=1e12)
    max_quantity: Quantity


class Offer(Section):
    id: Name
    discount: float | None = Field(default=None, ge=0, lt=1)
    price: Amount | None = None
    max_quantity: Quantity | None = None
    logged_as: str | int | float | None = None

    @model_validator(mode="after")
    def _one_price(self) -> Self:
        if (self.discount is None) == (self.price is None):
            raise ValueError(f"offer {self.id!r} must give either discount or price")
        return self


class Constraints(Section):
    window: int = Field(default=200, ge=1, le=MAX_WINDOW)
    floor_window: Annotated[int | str, AfterValidator(_span)] | None = None
    min_share: float = Field(default=0.10, ge=0, le=1)
    window_risk: float = Field(default=0.02, ge=0, le=1)
    opening_reserve: float = Field(default=0, ge=0, le=1e12)
    per: Name | None = None
    max_segments: int = Field(default=500, ge=1, le=MAX_SEGMENTS)

    @property
    def floor_span(self) -> tuple[float, bool]:
        """The length of the floor's window, and whether that is in seconds rather than sessions."""
        span = self.floor_window or self.window
        return (seconds(span), True) if isinstance(span, str) else (float(span), False)


class Budget(Section):
    discount: Amount
    every: Annotated[str, AfterValidator(_span)] | None = None


class Features(Section):
    numeric: tuple[Name, ...] = ()
    categorical: tuple[Name, ...] = ()
    audit: tuple[Name, ...] = ()
    missing: dict[str, float | str] = {}

    @property
    def names(self) -> tuple[str, ...]:
        return self.numeric + self.categorical


class LogColumns(Section):
    offer: Name
    quantity: Name
    session: Name | None = None
    member: Name | None = None
    time: Name | None = None
    time_format: Name | None = None
    price: Name | None = None
    revenue: Name | None = None
    propensity: Name | None = None
    list_price: Name | None = None
    unit_cost: Name | None = None
    max_quantity: Name | None = None
    eligible: Name | None = None
    stock: Name | None = None
    stock_left: Name | None = None
    stock_to_come: Name | None = None
    no_offer: str | int | float | None = None


class Serving(Section):
    offer_seconds: float = Field(default=900, gt=0, le=7 * DAY)
    grace_seconds: float = Field(default=60, ge=0, le=7 * DAY)
    default_offer: Name | None = None
    deadline_seconds: float = Field(default=0.5, ge=0.01, le=30)
    retention_seconds: float = Field(default=DAY, ge=0, le=90 * DAY)
    refund_seconds: float = Field(default=400 * DAY, ge=0, le=3_660 * DAY)
    sticky_seconds: float = Field(default=0, ge=0, le=366 * DAY)
    drop_events_seconds: float | None = Field(default=None, ge=0, le=366 * DAY)
    confirm: bool = False


class Campaign(Section):
    """A validated campaign file. Offers are referred to by their index in `offers`."""

    name: Name
    pricing: Pricing
    offers: tuple[Offer, ...] = Field(min_length=1, max_length=MAX_OFFERS)
    constraints: Constraints = Constraints()
    budget: Budget | None = None
    features: Features = Features()
    log: LogColumns = LogColumns(offer="offer_id", quantity="quantity")
    serving: Serving = Serving()

    @cached_property
    def offer_ids(self) -> tuple[str, ...]:
        return tuple(offer.id for offer in self.offers)

    @cached_property
    def scale(self) -> int:
        """Books hold money as whole multiples of 1 / scale: seven digits of the floor, or cents if finer."""
        reference = self.pricing.floor or self.pricing.list_price or 1.0
        return int(10 ** max(2, 6 - math.floor(math.log10(reference))))

    def exact(self, money: float) -> int:
        return round(money * self.scale)

    @cached_property
    def price_list(self) -> PriceList:
        return PriceList(self)

    @cached_property
    def exact_prices(self) -> tuple[int, ...]:
        return tuple(map(int, self.price_list.default.price[0]))

    @cached_property
    def exact_floor(self) -> int:
        return int(self.price_list.default.floor[0])

    @cached_property
    def prices(self) -> tuple[float, ...]:
        return tuple(price / self.scale for price in self.exact_prices)

    @cached_property
    def discounts(self) -> tuple[float | None, ...]:
        """Each offer's discount, or None where there is no list price to take it from."""
        list_price = self.pricing.list_price
        return tuple(
            round(1 - offer.price / list_price, 9) if offer.price and list_price else offer.discount
            for offer in self.offers
        )

    @cached_property
    def escrows(self) -> tuple[int, ...]:
        """The most slack, in exact money, that one sale of each offer can lose; 0 at or above the floor."""
        return tuple(max(0, self.exact_floor - p) * self.pricing.max_quantity for p in self.exact_prices)

    @cached_property
    def min_count(self) -> int:
        """How many times each offer must appear in a full window."""
        return math.ceil(round(self.constraints.min_share * self.constraints.window, 9))

    @cached_property
    def default_offer(self) -> int:
        """What control traffic sees when the caller names no baseline: the dearest offer, unless set."""
        if self.serving.default_offer is not None:
            return self.offer_index(self.serving.default_offer)
        return self.prices.index(max(self.prices))

    def offer_index(self, offer_id: str) -> int:
        if offer_id not in self.offer_ids:
            raise InputError(f"unknown offer {offer_id!r}; the campaign has {', '.join(self.offer_ids)}")
        return self.offer_ids.index(offer_id)

    def changed(self, **settings: Any) -> Campaign:
        """A validated copy with other values, such as `floor=0.0162`, `confirm=True` or a whole section."""
        fields = self.model_dump()
        for key, value in settings.items():
            section = (
                "pricing"
                if key in Pricing.model_fields
                else "serving"
                if key in Serving.model_fields
                else "constraints"
            )
            (fields if key in fields else fields[section])[key] = value
        return parse_campaign(fields)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _refuse_repeats("offer id", map(caseless, self.offer_ids))
        spellings = (label(o.id if o.logged_as is None else o.logged_as) for o in self.offers)
        _refuse_repeats("logged_as value", map(caseless, spellings))
        self._check_pricing()
        if self.serving.default_offer is not None:
            self.offer_index(self.serving.default_offer)
        if self.log.price and self.log.revenue:
            raise ValueError("[log] takes price or revenue, not both")
        self._check_constraints()
        self._check_features()
        return self

    def _check_pricing(self) -> None:
        pricing = self.pricing
        if pricing.floor and pricing.floor_share:
            raise ValueError("[pricing] takes floor or floor_share, not both")
        if pricing.list_price is None and not (self.log.list_price or pricing.floor_share):
            if any(offer.discount is not None for offer in self.offers):
                raise ValueError("an offer gives a discount, so [pricing] needs list_price")
            if self.budget:
                raise ValueError(
                    "a budget counts discounts from the list price, so [pricing] needs list_price"
                )
        if max(self.exact_prices) * pricing.max_quantity >= MAX_EXACT:
            raise ValueError("max_quantity times the highest price is too large to book exactly")
        for offer in self.offers:
            if (offer.max_quantity or 0) > pricing.max_quantity:
                raise ValueError(f"offer {offer.id!r} has a max_quantity above the one under [pricing]")

    def _check_constraints(self) -> None:
        rules, count = self.constraints, len(self.offers)
        if self.min_count * count > rules.window:
            raise ValueError(
                f"min_share {rules.min_share:g} is impossible: {count} offers need {self.min_count} sessions "
                f"each in a window of {rules.window}; lower min_share under [constraints]"
            )
        pricing, dearest = self.pricing, max(self.exact_prices)
        if self.price_list.needs_list_price and not (
            pricing.floor_share and self.price_list.follows_list.all()
        ):
            return  # each session's list price settles which offers are under the floor
        floor = (
            f"floor_share {pricing.floor_share:g}" if pricing.floor_share else f"floor {pricing.floor or 0:g}"
        )
        if dearest < self.exact_floor:
            raise ValueError(f"{floor} is impossible: the dearest offer costs {max(self.prices):g}")
        if any(self.escrows) and not rules.window_risk:
            raise ValueError(
                "window_risk 0 is impossible with an offer under the floor: after one sale of it, "
                "the rest of the window may all decline"
            )
        if dearest == self.exact_floor and any(self.escrows) and self.min_count:
            raise ValueError(
                f"{floor} is impossible with min_share {rules.min_share:g}: "
                "no offer is priced above the floor to pay for those below it"
            )

    def _check_features(self) -> None:
        names = self.features.names
        if (count := len(names) + len(self.features.audit)) > MAX_FEATURES:
            raise ValueError(f"{count} features is more than the limit of {MAX_FEATURES}")
        _refuse_repeats("feature", [name.casefold() for name in names])
        priced_on = {name.casefold() for name in (*names, self.constraints.per or "")}
        for name in self.features.audit:
            if name.casefold() in priced_on:
                raise ValueError(
                    f"{name!r} is under audit, so it cannot also be a feature or the `per` field"
                )
        for role in ("offer", "quantity", "price", "revenue", "propensity"):
            column = getattr(self.log, role)
            if column and column.casefold() in map(str.casefold, names):
                raise ValueError(
                    f"{column!r} is the log's {role} column, an outcome that is not known when the offer "
                    "is chosen, so it cannot be a feature"
                )
        for name, value in self.features.missing.items():
            if name not in names:
                raise ValueError(f"[features.missing] names {name!r}, not a feature{suggestion(name, names)}")
            if name in self.features.numeric and isinstance(value, str):
                raise ValueError(f"[features.missing] {name} must be a number, as the feature is numeric")


def _refuse_repeats(kind: str, values: Any) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{kind} {value!r} appears {count} times")


def parse_campaign(fields: dict[str, Any], origin: str = "campaign") -> Campaign:
    try:
        return Campaign.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{origin}: {place + ': ' if place else ''}{cause}") from None


CampaignSource = Campaign | str | PathLike[str]


def load_campaign(source: CampaignSource) -> Campaign:
    """Read and check a campaign file; a `Campaign` passes through."""
    if isinstance(source, Campaign):
        return source
    try:
        fields = tomllib.loads(read_bytes(source).decode("utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"cannot read the campaign file {source}: {error}") from None
    return parse_campaign(fields, str(source))
