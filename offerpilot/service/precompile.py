"""Compile all that serving will run, so that no request waits for it."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from offerpilot.jit import cache_folder
from offerpilot.ledger.replica import Replica
from offerpilot.models.bundle import load_model
from offerpilot.models.model import Model
from offerpilot.policy.learner import LEAST_DELAYS, NOTICE, Learner, Progress
from offerpilot.policy.policy import Policy
from offerpilot.service.decisions import Decider
from offerpilot.service.requests import OfferRequest
from offerpilot.service.runtime.supervisor import Child
from offerpilot.service.settings import Settings

DONE = "serving"  # a file beside the compiled code


def compile_apart(model_dir: str) -> None:
    """Fill an empty cache from another process, since the compiler keeps 110 MB once it has run."""
    if cache_folder() and not Path(cache_folder(), DONE).exists():
        with Child("The compiler", [sys.executable, "-m", __name__, model_dir], restart=False) as compiler:
            compiler.process.wait()


def compile_everything(model: Model) -> None:
    """Decide and learn a made-up session, on books of its own. The compiled code suits every model."""
    campaign, replica = model.campaign, Replica()
    replica.use_labels(campaign.offer_ids, campaign.constraints.window)
    replica.take_labels(0, [])
    context: Any = dict.fromkeys([*campaign.features.names, campaign.constraints.per or ""])
    request = OfferRequest("", {"context": context}, campaign, 0.0, 0.0)
    Decider(Settings(campaign=campaign, models=(model.version,)), Policy(model), replica).decide([request])
    learner = Learner(model, model.posterior, Progress(delays=[0.0] * LEAST_DELAYS))
    row = np.zeros((1, model.terms), np.float32)
    learner.add(np.zeros(1), np.zeros(1, int), row, np.ones(1, bool))
    learner.hear(np.zeros(1, NOTICE), row)
    learner.learn(np.finfo(float).max)
    learner.outlook(np.finfo(float).max)


if __name__ == "__main__":
    compile_everything(load_model(sys.argv[1]))
    Path(cache_folder(), DONE).touch()
