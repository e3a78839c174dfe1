"""Compile all that serving will run, so that no request waits for it."""

from typing import Any

import numpy as np

from offerpilot.ledger.replica import Replica
from offerpilot.models.model import Model
from offerpilot.policy.learner import LEAST_DELAYS, NOTICE, Learner, Progress
from offerpilot.policy.policy import Policy
from offerpilot.service.decisions import Decider
from offerpilot.service.requests import OfferRequest
from offerpilot.service.settings import Settings


def compile_everything(settings: Settings, model: Model) -> None:
    """Decide and learn a made-up session, on books of its own. The compiled code suits every model."""
    campaign, replica = settings.campaign, Replica()
    replica.use_labels(campaign.offer_ids, campaign.constraints.window)
    replica.take_labels(0, [])
    context: Any = dict.fromkeys([*campaign.features.names, campaign.constraints.per or ""])
    request = OfferRequest("", {"context": context}, campaign, 0.0, 0.0, context)
    Decider(settings, Policy(model), replica).decide([request])
    learner = Learner(model, model.posterior, Progress(delays=[0.0] * LEAST_DELAYS))
    row = np.zeros((1, model.terms), np.float32)
    learner.add(np.zeros(1), np.zeros(1, int), row, np.ones(1, bool))
    learner.hear(np.zeros(1, NOTICE), row)
    learner.learn(np.finfo(float).max)
