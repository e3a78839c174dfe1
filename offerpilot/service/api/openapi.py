"""The OpenAPI document, with the features, offers and example of the model being served."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from offerpilot.service.api.access import OPEN_PATHS
from offerpilot.service.api.schemas import Offer, Problem, Receipt, Schemas
from offerpilot.service.serving import Serving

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

    per = model.campaign.constraints.per
    request = {
        "session_id": "s-1",
        "member_id": "m-1",
        "context": ({per: "A"} if per else {}) | model.example,
    }
    sale = {"session_id": "s-1", "quantity": max(1, model.campaign.pricing.max_quantity // 10)}
    spec = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    spec["paths"] = {
        "/offer": post("Choose the offer to show", "offer", request, "made", OFFER_ERRORS),
        "/outcome": post("Report a purchase or a decline", "outcome", sale, "receipt", OUTCOME_ERRORS),
        "/accept": post("Book a sale before charging for it", "accept", sale, "receipt", ACCEPT_ERRORS),
        "/refund": post(
            "Give back part or all of a sale", "refund", sale | {"refund_id": "r-1"}, "receipt", REFUND_ERRORS
        ),
    } | spec["paths"]
    spec["components"] = {"schemas": definitions["$defs"]}
    if keyed:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"key": []}]
        for path in OPEN_PATHS:
            spec["paths"][path]["get"]["security"] = []
        for path in ("/status", "/metrics"):
            spec["paths"][path]["get"]["responses"]["401"] = {"description": COMMON[401]}
    return spec
