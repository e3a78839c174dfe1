"""The Vowpal Wabbit bandit that both peers of benchmarks.service serve."""

import random

import orjson
from vowpalwabbit import Workspace

PRICES = {"off40": 0.018, "off45": 0.0165, "off50": 0.015}
OFFER_IDS = list(PRICES)
ACTIONS = [f"|A {offer_id}" for offer_id in OFFER_IDS]

bandit = Workspace("--cb_explore_adf -q UA --quiet")


def choose(context: dict) -> bytes:
    shared = "shared |U " + " ".join(f"{k}:{v}" for k, v in context.items() if v is not None)
    chances = bandit.predict([shared, *ACTIONS])
    choice = random.choices(range(len(chances)), chances)[0]
    return orjson.dumps([shared, choice, chances[choice]])


def reply(session: str, decision: bytes) -> dict:
    _, choice, chance = orjson.loads(decision)
    offer_id = OFFER_IDS[choice]
    return {"session_id": session, "offer_id": offer_id, "price": PRICES[offer_id], "propensity": chance}


def learn(decision: bytes, quantity: int) -> None:
    shared, choice, chance = orjson.loads(decision)
    lines = list(ACTIONS)
    lines[choice] = f"0:{-quantity * PRICES[OFFER_IDS[choice]] / 1000}:{chance} {lines[choice]}"
    bandit.learn([shared, *lines])
