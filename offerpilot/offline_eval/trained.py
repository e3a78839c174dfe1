"""A trained model as the policy: whether it fits the campaign, and whether it has seen the answers."""

from dataclasses import replace

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.errors import InputError
from offerpilot.logs import Log, read_log
from offerpilot.models.bundle import load_model
from offerpilot.models.model import Model
from offerpilot.offline_eval.holdout import Holdout
from offerpilot.reports import Check
from offerpilot.tables import Source

NAME = "Unseen sessions"


def open_model(campaign: Campaign, folder: str) -> Model:
    """The model in a folder, which must sell the campaign's offers at its prices."""
    if not folder:
        raise InputError("the policy model: needs a folder, as in model:MODEL_DIR")
    model = load_model(folder)
    ours, theirs = ([(o.id, o.discount, o.price) for o in c.offers] for c in (campaign, model.campaign))
    terms = [(c.pricing.list_price, c.pricing.unit_cost) for c in (campaign, model.campaign)]
    if ours != theirs or terms[0] != terms[1]:
        raise InputError(
            f"the model in {folder} has other offers, prices or costs than the campaign file, so the log "
            "cannot speak for it; give the campaign file that it was trained with"
        )
    return model


def sessions_for(model: Model, holdout: Holdout, source: Source | Log) -> Log:
    """The evaluated sessions, with the features and segments that the model reads."""
    campaign, own = holdout.campaign, model.campaign
    if (own.features, own.constraints.per) == (campaign.features, campaign.constraints.per):
        return holdout.period
    if isinstance(source, Log):
        raise InputError("the model reads other features than the campaign; give the log as a file or frame")
    wanted = campaign.model_copy(update={"features": own.features, "constraints": own.constraints})
    read = read_log(wanted, source, randomised=True)[len(holdout.history) :]
    if len(read) != len(holdout.period):
        raise InputError("the log changed while it was being read; try again")
    return replace(holdout.period, numeric=read.numeric, categorical=read.categorical, segment=read.segment)


def unseen_check(model: Model, holdout: Holdout) -> Check:
    """A model that was fitted on the evaluated sessions would be credited with remembering them."""
    period, total = holdout.period, len(holdout.history) + len(holdout.period)
    if model.trained_on == 0:
        return Check(NAME, True, "The model was trained on no sessions.")
    if model.trained_until is not None and period.time is not None:
        later = int(np.count_nonzero(period.time > model.trained_until))
        if later == len(period):
            return Check(NAME, True, "Every evaluated session is later than those the model was trained on.")
        advice = (
            f"A holdout of {later * 1_000 // total / 1_000:g} has only later ones."
            if later * 1_000 >= total
            else "Evaluate it on a later log."
        )
        return Check(
            NAME,
            False,
            "The model may have been fitted on the evaluated sessions: "
            f"{len(period) - later:,} of them are no "
            f"later than its latest. {advice}",
        )
    if model.trained_on == total:
        return Check(
            NAME,
            False,
            f"The model seems to have been fitted on the evaluated sessions: it was trained on {total:,}, as "
            "many as this log has. Evaluate it on a later log.",
        )
    return Check(
        NAME,
        None,
        "Without times in both the log and the model, there is no telling whether it was fitted on these "
        "sessions. If it was, its value is overstated.",
    )
