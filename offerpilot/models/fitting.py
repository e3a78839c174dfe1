"""Fit a model to a log."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logit
from scipy.stats import lognorm

from offerpilot.campaign import Campaign
from offerpilot.models import layer
from offerpilot.models.bundle import fingerprint
from offerpilot.models.calibration import Calibration
from offerpilot.models.encoding import Encoder
from offerpilot.models.leaks import refuse_leaks
from offerpilot.models.model import BANDS, Model, offer_depths
from offerpilot.models.traits import Traits
from offerpilot.models.trees import FOLDS, MIN_BUYERS, Trees, fit_trees, with_offers

if TYPE_CHECKING:
    from offerpilot.logs import Log

LAYER_ROWS = 30_000  # the online layer forgets, so older rows would not change it
COLD_CONVERSION = 0.1


def fit(campaign: Campaign, log: "Log") -> Model:
    """Fit the trees, calibrate them out of fold, and run the online layer over the history.

    An empty log gives a model that knows nothing and learns it all while serving.
    """
    encoder = Encoder.fit(campaign.features, log)
    rows, depths = encoder.from_log(log), offer_depths(campaign)
    bought = log.quantity > 0
    refuse_leaks(campaign.features, rows, bought)
    quantity = np.minimum(log.quantity, campaign.pricing.max_quantity)
    shown = np.column_stack([rows, depths[log.offer], log.offer]).astype(np.float32)
    categorical = [*range(len(campaign.features.numeric), rows.shape[1]), rows.shape[1] + 1]
    # Buyers and others are dealt out separately, so that every fold has its share of each.
    fold = np.where(bought, bought.cumsum(), (~bought).cumsum()) % FOLDS

    purchase = Trees(constant=float(logit((bought.sum() + COLD_CONVERSION) / (len(log) + 1))))
    purchase_folds = [purchase] * FOLDS
    if min(bought.sum(), (~bought).sum()) >= MIN_BUYERS:
        purchase, purchase_folds = fit_trees(shown, bought, fold, "binary", categorical)
    typical = quantity[bought].mean() if bought.any() else max(1, campaign.pricing.max_quantity / 4)
    amount = Trees(constant=float(np.log(typical)))
    amount_folds = [amount] * FOLDS
    if bought.sum() >= MIN_BUYERS and np.ptp(quantity[bought]):
        amount, amount_folds = fit_trees(shown[bought], quantity[bought], fold[bought], "gamma", categorical)

    scores = _out_of_fold(shown[:, None], fold, purchase_folds, amount_folds)[:, 0]
    calibration = Calibration(np.zeros(1), np.array([purchase.constant]))
    if purchase.text:
        calibration = Calibration.fit(scores[:, 0], bought)
    ratios, dispersion = _quantity_spread(quantity[bought] / np.exp(scores[bought, 1]), campaign)

    recent = slice(-LAYER_ROWS, None)
    importance = purchase.importance(rows.shape[1]) + amount.importance(rows.shape[1]) / 2
    traits = Traits.fit(encoder, rows[recent], importance)
    centre = np.array([purchase.constant, amount.constant])
    if len(log):
        centre = np.array([calibration(scores[:, 0]).mean(), scores[:, 1].mean()])
    beliefs = layer.Beliefs.prior(centre, dispersion, len(traits.column), len(depths))
    for start in range(max(0, len(log) - LAYER_ROWS), len(log), 2_048):
        part = slice(start, start + 2_048)
        scores = _out_of_fold(with_offers(rows[part], depths), fold[part], purchase_folds, amount_folds)
        scores[:, :, 0] = calibration(scores[:, :, 0])
        design = layer.design(scores - centre, traits(rows[part]), depths)
        beliefs = beliefs.learn(design[np.arange(len(design)), log.offer[part]], quantity[part])

    example = _typical_context(encoder, rows[recent])
    beliefs = replace(beliefs, sessions=0)
    model = Model(campaign, encoder, purchase, calibration, amount, ratios, traits, centre, beliefs, example)
    return replace(model, version=fingerprint(model))


def _out_of_fold(inputs: np.ndarray, fold: np.ndarray, *stages: list[Trees]) -> np.ndarray:
    """[rows, offers, stages] scores, each from trees that never saw its row."""
    scores = np.empty((*inputs.shape[:2], len(stages)))
    for k in range(FOLDS):
        held_out = inputs[fold == k]
        scores[fold == k] = np.stack([trees[k](held_out) for trees in stages], axis=2)
    return scores


def _quantity_spread(ratios: np.ndarray, campaign: Campaign) -> tuple[np.ndarray, float]:
    """Band means and variance of quantity over its prediction; a wide guess where buyers are few."""
    ranks = (np.arange(2_000) + 0.5) / 2_000
    if len(ratios) >= MIN_BUYERS:
        values = np.quantile(ratios, ranks)
    else:
        values = lognorm.ppf(ranks, 0.8) if campaign.pricing.max_quantity > 1 else np.ones(len(ranks))
    values /= values.mean()
    bands = np.split(values, np.searchsorted(ranks, BANDS[1:-1]))
    return np.array([band.mean() for band in bands]), max(float(values.var()), 0.05)


def _typical_context(encoder: Encoder, rows: np.ndarray) -> dict[str, Any]:
    context: dict[str, Any] = {}
    for name, values in zip(encoder.features.numeric, rows.T, strict=False):
        known = values[~np.isnan(values)]
        context[name] = float(f"{np.quantile(known, 0.5, method='lower'):.6g}") if len(known) else None
    for name, levels in zip(encoder.features.categorical, encoder.levels, strict=True):
        context[name] = levels[0] if levels else None
    return context
