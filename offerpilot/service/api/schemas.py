"""The bodies of requests and replies, built for the campaign being served."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import orjson
from pydantic import (
    AwareDatetime,
    ConfigDict,
    Field,
    GetPydanticSchema,
    TypeAdapter,
    ValidationError,
    WrapValidator,
    with_config,
)
from pydantic_core import core_schema

from offerpilot.campaign import MAX_OFFERS
from offerpilot.campaign.file import MAX_EXACT
from offerpilot.errors import suggestion
from offerpilot.ledger.layout import REVENUE_LIMIT
from offerpilot.service.requests import Refusal
from offerpilot.service.settings import Settings

MAX_TEXT = 200
MAX_PROBLEMS = 5
MAX_COUNT = 1e15
LEAST_TIMESTAMP = 1e9  # in 2001
LEAST_PRICE_UNITS = 100  # of exact money, so that discounts are not lost to rounding


class Problem(TypedDict):
    detail: str


class Offer(TypedDict):
    session_id: str
    offer_id: str | None
    discount: float | None
    price: float | None
    max_quantity: int
    expires_at: datetime
    propensity: float
    reason: str
    bid_price: float


class Receipt(TypedDict):
    session_id: str
    status: Literal["booked", "late", "repeated"]


def _one_of(message: str, *choices: Any) -> Any:
    """A union that fails with one message rather than one per choice."""
    schema = core_schema.union_schema(list(choices), custom_error_type="choice", custom_error_message=message)
    return Annotated[Any, GetPydanticSchema(lambda *_: schema)]


_integer = core_schema.int_schema(ge=-(2**63), le=2**64 - 1, strict=True)
_number = core_schema.float_schema(allow_inf_nan=False, strict=True)
Id = _one_of(
    f"should be text of 1 to {MAX_TEXT} characters, or a whole number",
    core_schema.str_schema(min_length=1, max_length=MAX_TEXT, strict=True),
    _integer,
)
Category = _one_of(
    f"should be text of at most {MAX_TEXT} characters, a finite number, true, false or null",
    core_schema.str_schema(max_length=MAX_TEXT, strict=True),
    _integer,
    _number,
    core_schema.bool_schema(strict=True),
    core_schema.none_schema(),
)


def _body(name: str, fields: dict[str, Any], extra: Literal["ignore", "forbid"]) -> Any:
    config = ConfigDict(extra=extra, strict=True, allow_inf_nan=False)
    return with_config(config)(TypedDict(name, fields))  # type: ignore[operator]


def _whole(least: int, most: float = MAX_COUNT) -> Any:
    """3 and 3.0 alike."""
    return Annotated[float, Field(ge=least, le=most, multiple_of=1, json_schema_extra={"type": "integer"})]


def _seconds(sent: Any, parse: Callable[[Any], datetime]) -> float:
    """Bare digits are read as time since 1970, so "0915" or 20310502 would close a flight without a word."""
    seconds = parse(sent).timestamp()
    if seconds < LEAST_TIMESTAMP and ":" not in str(sent):
        raise ValueError("should be a time such as 2031-05-02T09:15:00Z")
    return seconds


class Schemas:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        campaign = settings.campaign
        self._per = per = campaign.constraints.per
        offer_id: Any = Literal[tuple(settings.offers)]
        features = dict.fromkeys(campaign.features.numeric, float | None)
        context: dict[str, Any] = features | dict.fromkeys(campaign.features.categorical, Category)
        context |= dict.fromkeys(campaign.features.audit, NotRequired[Category])
        # The largest sale, and the revenue that may be reported for it, must stay exact.
        dearest = MAX_EXACT / campaign.scale / campaign.pricing.max_quantity / REVENUE_LIMIT
        list_price = Annotated[float, Field(gt=0, ge=LEAST_PRICE_UNITS / campaign.scale, le=dearest)]
        closing = Annotated[AwareDatetime, Field(strict=False), WrapValidator(_seconds)]
        stock = {
            "id": Id,
            "left": _whole(0),
            "to_come": Annotated[float, Field(ge=0, le=MAX_COUNT)],
            "closes_at": NotRequired[closing | None],
        }
        offer: dict[str, Any] = {
            "session_id": Id,
            "member_id": NotRequired[Id | None],
            "eligible": NotRequired[
                Annotated[list[offer_id], Field(min_length=1, max_length=MAX_OFFERS)] | None
            ],
            "baseline_offer": NotRequired[offer_id | None],
            "list_price": list_price
            if campaign.price_list.needs_list_price
            else NotRequired[list_price | None],
            "unit_cost": NotRequired[Annotated[float, Field(ge=0, le=dearest)] | None],
            "max_quantity": NotRequired[_whole(1) | None],
            "stock": NotRequired[_body("Stock", stock, "forbid") | None],
        }
        self._per_beside = per and per not in offer
        if per:
            context.setdefault(per, NotRequired[Category])
            offer.setdefault(per, NotRequired[Category])
        offer["context"] = _body("Context", context, "ignore")

        # The ledger checks the amounts, since an open offer keeps the terms that it was made with.
        revenue = NotRequired[Annotated[float, Field(ge=0, le=MAX_EXACT / campaign.scale)] | None]
        sale = {
            "session_id": Id,
            "quantity": _whole(1),
            "revenue": revenue,
            "purchase_id": NotRequired[Id | None],
        }
        sale |= {"offer_id": NotRequired[offer_id | None], "list_price": NotRequired[list_price | None]}
        outcome = sale | {"quantity": _whole(0), "unfilled": NotRequired[_whole(0) | None]}
        refund = {"session_id": Id, "refund_id": Id, "quantity": _whole(0), "revenue": revenue}
        self.adapters = {
            "offer": TypeAdapter(_body("OfferRequest", offer, "forbid")),
            "outcome": TypeAdapter(_body("Outcome", outcome, "forbid")),
            "accept": TypeAdapter(_body("Acceptance", sale, "forbid")),
            "refund": TypeAdapter(_body("Refund", refund, "forbid")),
        }

    def read(self, endpoint: str, body: bytes) -> dict[str, Any]:
        request = _validate(self.adapters[endpoint], body)
        if endpoint == "offer" and self._per and self._per not in request["context"]:
            if not (self._per_beside and self._per in request):
                raise Refusal(422, f"context.{self._per}: required, since the floor is kept per {self._per}")
            request["context"][self._per] = request[self._per]
        elif endpoint == "outcome" and request.get("revenue") and not request["quantity"]:
            raise Refusal(422, "revenue: should be 0, since quantity 0 is a decline")
        elif endpoint == "refund" and not (request["quantity"] or request.get("revenue")):
            raise Refusal(422, "revenue: should be above 0, since quantity 0 gives no units back")
        return request


def _validate(adapter: TypeAdapter[Any], body: bytes) -> dict[str, Any]:
    try:
        return adapter.validator.validate_json(body)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)
    described = [_describe(problem, body) for problem in problems[:MAX_PROBLEMS]]
    if rest := problems[MAX_PROBLEMS:]:
        described.append("also " + ", ".join(str(problem["loc"][-1])[:MAX_TEXT] for problem in rest[:50]))
    raise Refusal(422, "; ".join(described))


def _describe(problem: Any, body: bytes) -> str:
    place = problem["loc"]
    cause = problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        cause = "not a field of this request"
    elif problem["type"] == "multiple_of":
        cause = "should be a whole number"
    elif problem["type"] == "timezone_aware":
        cause = "should end in its time zone, such as Z or +02:00, since an airport's clock is seldom UTC"
    elif problem["type"] == "less_than_equal":
        cause = f"is too large to book: it {cause}"
    elif problem["type"] == "missing":
        cause = "required"
        if len(place) == 2 and place[0] == "context":
            with suppress(ValueError):
                sent = [key for key in orjson.loads(body)["context"] if len(key) <= MAX_TEXT][:100]
                cause += suggestion(place[1], sent).replace("did you mean", "is it misspelt as")
    return f"{'.'.join(map(str, place))[: 2 * MAX_TEXT] or 'body'}: {cause}"
