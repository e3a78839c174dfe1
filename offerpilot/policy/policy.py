"""The policy of one model: its settings, its outlook, and the compiled engine that decides."""

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.models.model import Model
from offerpilot.policy.constraints import CONSTRAINTS, FIRST_LEGS
from offerpilot.policy.decide import Engine
from offerpilot.policy.outlook import Outlook
from offerpilot.policy.records import DRAWS, OPTION, SHARED_STATE, Accounts

STATE = np.dtype(
    SHARED_STATE + [field for constraint in CONSTRAINTS for field in constraint.STATE], align=True
)


def account_families(campaign: Campaign) -> list[Accounts | None]:
    """What each leg of a transfer is booked to."""
    return [family for constraint in CONSTRAINTS for family in constraint.accounts(campaign)]


class Policy:
    def __init__(self, model: Model, seed: int | None = None) -> None:
        self.model, self.campaign, self.rng = model, model.campaign, np.random.default_rng(seed)
        self.families = account_families(self.campaign)
        serving, offers = self.campaign.serving, len(self.campaign.offers)
        state = np.zeros(1, STATE)
        shared = {
            "confirm": serving.confirm,
            "offer_seconds": serving.offer_seconds,
            "lifetime": serving.offer_seconds + serving.grace_seconds,
            "default_offer": self.campaign.default_offer,
            "basket": np.exp(model.centre[1]),
            "ratios": model.ratios,
        }
        for number, (constraint, first) in enumerate(zip(CONSTRAINTS, FIRST_LEGS, strict=True)):
            shared |= constraint.settings(self.campaign)
            state["owners"][0, first : first + constraint.LEGS] = number
        for name, value in shared.items():
            state[name] = value
        self.engine = Engine(
            model.predictor(),
            state,
            np.zeros((model.terms, DRAWS), np.float32),
            np.zeros(model.terms, np.float32),
            np.zeros(offers, OPTION),
            np.zeros(offers),
            np.zeros((offers, model.terms), np.float32),
            np.zeros((2, DRAWS)),
            np.zeros(model.terms),
            np.zeros(len(model.encoder.names)),
        )
        self.follow(Outlook.of(model.posterior, self.rng))

    def follow(self, outlook: Outlook) -> None:
        engine = self.engine
        engine.draws[:], engine.sizes[:] = outlook.draws, outlook.sizes
        engine.state["delays"], engine.state["demand"] = outlook.delays, outlook.demand
