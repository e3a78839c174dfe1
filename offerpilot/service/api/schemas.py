"""The bodies of requests and replies, built for the campaign being served."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired

import orjson
from pydantic import ConfigDict, Field, GetPydanticSchema, TypeAdapter, ValidationError, with_config
from pydantic_core import core_schema
from typing_extensions import TypedDict

from offerpilot.campaign import MAX_OFFERS
from offerpilot.errors import suggestion
from offerpilot.service.settings import Settings

MAX_TEXT = 200
MAX_PROBLEMS = 5
REVENUE_LIMIT = 10  # times the largest sale at the highest price; more is a mistake of units


class Refusal(Exception):
    """A request that gets this HTTP status and `{"detail": ...}`."""

    def __init__(self, code: int, detail: str) -> None:
        self.code, self.detail = code, detail


class Problem(TypedDict):
    detail: str


class Offer(TypedDict):
    session_id: str
    offer_id: str
    discount: float | None
    price: float
    max_quantity: int
    expires_at: datetime
    propensity: float
    reason: str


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


class Schemas:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        campaign = settings.campaign
        self._per = per = campaign.constraints.per
        offer_id: Any = Literal[tuple(settings.offers)]
        features = dict.fromkeys(campaign.features.numeric, float | None)
        context: dict[str, Any] = features | dict.fromkeys(campaign.features.categorical, Category)
        offer: dict[str, Any] = {
            "session_id": Id,
            "member_id": NotRequired[Id | None],
            "eligible": NotRequired[
                Annotated[list[offer_id], Field(min_length=1, max_length=MAX_OFFERS)] | None
            ],
            "baseline_offer": NotRequired[offer_id | None],
        }
        if per:
            context.setdefault(per, NotRequired[Category])
            offer.setdefault(per, NotRequired[Category])
        offer["context"] = _body("Context", context, "ignore")
        self.offer = TypeAdapter(_body("OfferRequest", offer, "forbid"))

        dearest = max(campaign.pricing.list_price or 0, *campaign.prices)
        most = min(REVENUE_LIMIT * dearest * campaign.pricing.max_quantity, 2**53 / campaign.scale)
        # The ledger checks the cap, since an open offer keeps the one that it was made with.
        whole: dict[str, Any] = {"type": "integer", "maximum": campaign.pricing.max_quantity}
        outcome = {
            "session_id": Id,
            "quantity": Annotated[float, Field(ge=0, le=1e15, json_schema_extra=whole)],
            "revenue": NotRequired[Annotated[float, Field(ge=0, le=most)] | None],
            "offer_id": NotRequired[offer_id | None],
        }
        self.outcome = TypeAdapter(_body("Outcome", outcome, "forbid"))

    def read_offer(self, body: bytes) -> dict[str, Any]:
        request = _validate(self.offer, body)
        if self._per and self._per not in request["context"]:
            if self._per not in request:
                raise Refusal(422, f"context.{self._per}: required, since the floor is kept per {self._per}")
            request["context"][self._per] = request[self._per]
        return request

    def read_outcome(self, body: bytes) -> dict[str, Any]:
        request = _validate(self.outcome, body)
        if request["quantity"] % 1:
            raise Refusal(422, "quantity: should be a whole number")
        if request.get("revenue") and not request["quantity"]:
            raise Refusal(422, "revenue: should be 0, since quantity 0 is a decline")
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
    cause = problem["msg"].removeprefix("Input ")
    if problem["type"] == "extra_forbidden":
        cause = "not a field of this request"
    elif problem["type"] == "missing":
        cause = "required"
        if len(place) == 2:
            with suppress(ValueError):
                sent = [key for key in orjson.loads(body)["context"] if len(key) <= MAX_TEXT][:100]
                cause += suggestion(place[1], sent).replace("did you mean", "is it misspelt as")
    return f"{'.'.join(map(str, place))[: 2 * MAX_TEXT] or 'body'}: {cause}"
