"""A small campaign, and events as the service writes them."""

import tomllib

from offerpilot.campaign import parse_campaign

START = 1_800_000_000.0
DAY = 86_400
TOML = """
name = "shop"
pricing = { floor = 1.5, max_quantity = 10 }
offers = [{ id = "high", price = 2, logged_as = "low" }, { id = "low", price = 1, logged_as = "high" }]
constraints = { per = "route" }
features = { numeric = ["age", "price"], categorical = ["tier"], missing = { age = -1 } }
log = { offer = "shown", quantity = "bought" }
"""
FIELDS = tomllib.loads(TOML)
CAMPAIGN = parse_campaign(FIELDS)


def decision(session, at, offer="high", **changes):
    return "decision", {
        "session_id": session,
        "member_id": f"member of {session}",
        "time": START + at,
        "arm": "bandit",
        "share": 1.0,
        "offer_id": offer,
        "price": 2.0 if offer == "high" else 1.0,
        "propensity": 0.5,
        "probabilities": {"high": 0.5, "low": 0.5},
        "reason": "thompson",
        "model": "v1",
        "context": {"age": 30, "price": 99.5, "tier": "gold", "route": "YYZ"},
        "eligible": None,
    } | changes


def outcome(session, at, quantity, offer="high", late=False, **changes):
    revenue = quantity * (2.0 if offer == "high" else 1.0)
    fields = {"offer_id": offer, "quantity": quantity, "revenue": revenue, "late": late}
    return "outcome", {"session_id": session, "time": START + at, **fields} | changes


def refund(session, at, began, quantity, revenue, refund_id="r"):
    fields = {"began": START + began, "refund_id": refund_id, "quantity": quantity, "revenue": revenue}
    return "refund", {"session_id": session, "time": START + at, **fields}


def expiry(session, at):
    return "expiry", {"session_id": session, "time": START + at}


def stamped(events):
    """Events with rising stream ids."""
    clock = 0
    for number, (kind, data) in enumerate(events):
        clock = max(clock, int(data["time"] * 1000))
        yield f"{clock}-{number}", kind, data
