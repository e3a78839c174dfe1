"""A world made from a user's own model and log."""

import numpy as np

from offerpilot.logs import Log
from offerpilot.models.model import BANDS, Model
from offerpilot.simulation.world import ROW, Contexts, World

MAX_ROWS, CHUNK = 100_000, 4_096


def fitted_world(model: Model, log: Log) -> World:
    """Customers are drawn from the log's latest rows, and behave as the model predicts."""
    campaign, log = model.campaign, log[-MAX_ROWS:]
    beliefs = model.posterior.pruned()
    rows = model.encoder.from_log(log)
    designs = (model.design(rows[start : start + CHUNK]) for start in range(0, len(rows), CHUNK))
    conversion, size = np.hstack([(beliefs.conversion(d), beliefs.size(d)) for d in designs])
    columns: Contexts = dict(zip(campaign.features.numeric, log.numeric.T, strict=True))
    labelled = dict(zip(campaign.features.categorical, log.categorical, strict=True))
    if campaign.constraints.per and log.segment is not None:
        labelled[campaign.constraints.per] = log.segment
    for name, labels in labelled.items():
        columns.setdefault(name, np.array([*labels.levels, ""])[labels.codes])
    shares = np.bincount(log.offer, minlength=len(campaign.offers)) / len(log)

    def contexts(rng: np.random.Generator, n: int) -> Contexts:
        picked = rng.integers(len(log), size=n)
        return {name: values[picked] for name, values in columns.items()} | {ROW: picked}

    def quantity(scale: np.ndarray, rank: np.ndarray) -> np.ndarray:
        taken = scale * model.ratios[np.searchsorted(BANDS[1:-1], rank)]
        return taken.round().clip(1, campaign.pricing.max_quantity)

    simulated = {
        "session": None,
        "member": None,
        "time": None,
        "price": None,
        "revenue": None,
        "propensity": None,
    }
    return World(
        f"customers from the log, behaving as model {model.version} predicts",
        campaign.model_copy(update={"log": campaign.log.model_copy(update=simulated)}),
        contexts,
        lambda x, clock: conversion[x[ROW]],
        lambda x, clock: size[x[ROW]],
        quantity,
        lambda x: np.tile(shares, (len(x[ROW]), 1)),
        history=len(log),
    )
