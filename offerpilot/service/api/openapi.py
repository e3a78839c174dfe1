"""The OpenAPI document, with the features, offers and example of the model being served."""

import json
import secrets
from datetime import UTC, datetime, timedelta
from textwrap import indent
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from offerpilot.models.model import Model
from offerpilot.policy.constraints.floor import SEGMENT
from offerpilot.service.api.access import OPEN_PATHS
from offerpilot.service.api.fields import describe
from offerpilot.service.api.schemas import Offer, Problem, Receipt, Schemas
from offerpilot.service.serving import Serving

INTRODUCTION = """Ask `/offer` what to show, then tell `/outcome` what was bought.

The examples follow one session, which is new each time this page loads. Try them from the top: sending one
again is a retry, and changes nothing. They are booked like any other call, and the last refunds the sale.
"""
ANY_LIST_PRICE = 100.0
EXAMPLE_STOCK_LIFE = timedelta(hours=2)
COMMON = {
    400: "The body did not arrive whole",
    401: "The API key is missing or wrong",
    403: "The call came from a page on another site",
    413: "The body is too large",
    422: "A field is absent or wrong; `detail` names it",
}
OFFER_ERRORS = {
    409: "The floor allows none of the eligible offers",
    503: "Overloaded, or without Redis and with no safe eligible offer",
}
OUTCOME_ERRORS = {
    404: "Unknown session",
    409: "It contradicts an earlier report",
    503: "Not stored; send it again",
}
ACCEPT_ERRORS = OUTCOME_ERRORS | {409: "The floor or the budget cannot cover it, or the offer has expired"}
REFUND_ERRORS = OUTCOME_ERRORS | {409: "Nothing was bought, or this refund_id had other amounts"}


def document(app: FastAPI, serving: Serving, keyed: bool) -> dict[str, Any]:
    model = serving.policy.model
    adapters: dict[str, TypeAdapter[Any]] = {
        **Schemas(serving.settings).adapters,
        "made": TypeAdapter(Offer),
        "receipt": TypeAdapter(Receipt),
        "problem": TypeAdapter(Problem),
    }
    references, definitions = TypeAdapter.json_schemas(
        [(name, "validation", adapter) for name, adapter in adapters.items()],
        ref_template="#/components/schemas/{model}",
    )

    def content(name: str, **more: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": references[name, "validation"], **more}}}

    def post(summary: str, request: str, example: Any, reply: str, errors: dict[int, str]) -> dict[str, Any]:
        responses = {"200": {"description": "Done", **content(reply)}}
        for code, meaning in sorted((COMMON | errors).items()):
            responses[str(code)] = {"description": meaning, **content("problem")}
        body = {"required": True, **content(request, example=example)}
        return {
            "post": {"summary": summary, "operationId": request, "requestBody": body, "responses": responses}
        }

    campaign, name = model.campaign, f"example-{secrets.token_hex(4)}"
    stock, request = _stock_example(name), example_request(model, name, _open_segment(serving))
    sale = {"session_id": name, "quantity": 1}
    if campaign.log.stock:
        request["stock"] = stock
    spec = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    spec["paths"] = {
        "/offer": post("Choose the offer to show", "offer", request, "made", OFFER_ERRORS),
        "/outcome": post("Report a purchase or a decline", "outcome", sale, "receipt", OUTCOME_ERRORS),
        "/accept": post("Book a sale before charging for it", "accept", sale, "receipt", ACCEPT_ERRORS),
        "/refund": post(
            "Give back part or all of a sale", "refund", sale | {"refund_id": "r-1"}, "receipt", REFUND_ERRORS
        ),
    } | spec["paths"]
    spec["components"] = {"schemas": (schemas := definitions["$defs"])}
    describe(schemas, campaign)
    schemas["Stock"]["examples"] = [stock]
    with_stock = json.dumps(request | {"session_id": f"{name}-stock", "stock": stock}, indent=2)
    spec["paths"]["/offer"]["post"]["description"] = (
        "For units that perish, such as a flight's last seats, add `stock`:\n\n" + indent(with_stock, "    ")
    )
    status = {"schema": {"$ref": "#/components/schemas/Status"}}
    spec["paths"]["/status"]["get"]["responses"]["200"]["content"] = {"application/json": status}
    if keyed:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"key": []}]
        for path in OPEN_PATHS:
            spec["paths"][path]["get"]["security"] = []
        for path in ("/status", "/metrics"):
            spec["paths"][path]["get"]["responses"]["401"] = {"description": COMMON[401]}
    return spec


def example_request(model: Model, session: str, segment: str | None = None) -> dict[str, Any]:
    """A typical request. `segment` is used if the model's history named none."""
    campaign, per = model.campaign, model.campaign.constraints.per
    context = ({per: segment} if per else {}) | model.example
    request: dict[str, Any] = {"session_id": session, "context": context}
    if campaign.log.list_price or campaign.price_list.needs_list_price:
        request["list_price"] = campaign.pricing.list_price or model.price_scale.reference or ANY_LIST_PRICE
    return request


def _open_segment(serving: Serving) -> str | None:
    names = (name.partition(":") for name in serving.ledger.replica.rows)
    return next((segment for family, _, segment in names if family == SEGMENT), None)


def _stock_example(name: str) -> dict[str, Any]:
    """It has room for everyone, so that there is an offer, and it is forgotten once it closes."""
    closes_at = datetime.now(UTC) + EXAMPLE_STOCK_LIFE
    return {"id": name, "left": 8, "to_come": 5, "closes_at": closes_at.isoformat(timespec="seconds")}
