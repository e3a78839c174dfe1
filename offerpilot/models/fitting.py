"""Fit a model to a log."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logit, ndtri

from offerpilot.campaign import Campaign
from offerpilot.models.boosting import MIN_BUYERS, fit_trees, fold_count
from offerpilot.models.bundle import fingerprint
from offerpilot.models.calibration import Calibration
from offerpilot.models.covariates import fit_covariates
from offerpilot.models.encoding import Encoder
from offerpilot.models.history import History, price_scale
from offerpilot.models.layer import USUAL_PRICE_SPREAD, Posterior
from offerpilot.models.leaks import refuse_leaks
from offerpilot.models.model import BANDS, Model
from offerpilot.models.trees import Trees, scores_of

if TYPE_CHECKING:
    from offerpilot.logs import Log

LAYER_ROWS = 30_000  # the online layer forgets, so older rows would not change it
CHUNK = 2_048  # rows whose design is held at once
COLD_CONVERSION = 0.1
COLD_BASKET = 0.25  # of max_quantity
COLD_LOG_SPREAD = 0.8  # of quantities, where there are too few buyers to tell
LEAST_DISPERSION = 0.05  # else equal quantities would make the layer certain of them
QUANTITY_IMPORTANCE = 0.5  # of a feature for quantities, against one for purchases


def fit(campaign: Campaign, log: Log) -> Model:
    """Fit the trees, calibrate them out of fold, and run the online layer over the history.

    It assumes that the features hold whatever made the old policy choose its offer. An empty log gives a
    model that knows nothing and learns it all while serving.
    """
    encoder = Encoder.fit(campaign.features, log)
    history = History.of(campaign, encoder, log)
    one_list_price = "list_price" not in encoder.terms and not campaign.price_list.needs_list_price
    scale = price_scale(campaign, history, log, one_list_price)
    rows, quantity, bought = history.rows, history.accepted, history.accepted > 0
    refuse_leaks(campaign.features, rows, bought)
    depth = (scale.middle - history.shares(campaign.exact(scale.reference))) / scale.half_range
    index = np.where(history.shown < len(campaign.offers), history.shown, np.nan)
    inputs = np.column_stack([rows, depth.astype(np.float32), index.astype(np.float32)])
    categorical = [*encoder.categorical, rows.shape[1] + 1]
    # Buyers and others are dealt out separately, so that every fold has its share of each.
    count = fold_count(int(bought.sum()))
    fold = np.where(bought, bought.cumsum(), (~bought).cumsum()) % count

    importance = np.zeros(inputs.shape[1])
    purchase = Trees(constant=float(logit((bought.sum() + COLD_CONVERSION) / (len(history) + 1))))
    purchase_folds = [purchase] * count
    if min(bought.sum(), (~bought).sum()) >= MIN_BUYERS:
        purchase, purchase_folds, importance = fit_trees(inputs, bought, fold, "binary", categorical)
    typical = quantity[bought].mean() if bought.any() else max(1, COLD_BASKET * campaign.pricing.max_quantity)
    amount = Trees(constant=float(np.log(typical)))
    amount_folds = [amount] * count
    if bought.sum() >= MIN_BUYERS and np.ptp(quantity[bought]):
        buyers = inputs[bought], quantity[bought], fold[bought]
        amount, amount_folds, gain = fit_trees(*buyers, "gamma", categorical)
        importance = importance + QUANTITY_IMPORTANCE * gain

    logits, sizes = (_out_of_fold(inputs, fold, stage) for stage in (purchase_folds, amount_folds))
    calibration = Calibration(np.zeros(1), np.array([purchase.constant]))
    if purchase.text:
        calibration = Calibration.fit(logits, bought)
    ratios, dispersion = _quantity_spread(quantity[bought] / np.exp(sizes[bought]), campaign)
    centre = np.array([purchase.constant, amount.constant])
    if len(history):
        centre = np.array([np.interp(logits, calibration.scores, calibration.logits).mean(), sizes.mean()])

    recent = slice(-LAYER_ROWS, None)
    covariates = fit_covariates(encoder, rows[recent], importance[: rows.shape[1]])
    spread = scale.half_range / scale.middle if scale.half_range < scale.middle else USUAL_PRICE_SPREAD
    prior = Posterior.prior(
        centre, dispersion, len(covariates), len(campaign.offers), spread, not len(history)
    )
    model = Model(
        campaign,
        encoder,
        purchase,
        calibration,
        amount,
        ratios,
        covariates,
        centre,
        scale,
        prior,
        _commonest_segment(campaign, log) | _typical_context(encoder, rows[recent]),
        len(history),
        float(log.time[-1]) if len(log) and log.time is not None else None,
    )
    folds = [
        replace(model, purchase=p, quantity=q) for p, q in zip(purchase_folds, amount_folds, strict=True)
    ]
    model = replace(
        model, posterior=replace(_run_layer(prior, folds, history[recent], fold[recent]), sessions=0)
    )
    return replace(model, version=fingerprint(model))


def _out_of_fold(inputs: np.ndarray, fold: np.ndarray, trees: list[Trees]) -> np.ndarray:
    """Each row's score, from the trees that never saw it."""
    scores = np.empty(len(inputs))
    for k, own in enumerate(trees):
        scores[fold == k] = scores_of(own, inputs[fold == k])
    return scores


def _run_layer(posterior: Posterior, folds: list[Model], history: History, fold: np.ndarray) -> Posterior:
    for start in range(0, len(history), CHUNK):
        part, own = history[start : start + CHUNK], fold[start : start + CHUNK]
        design = np.empty((len(part), folds[0].terms), np.float32)
        for k, model in enumerate(folds):
            design[own == k] = part[own == k].design(model)
        posterior = posterior.learn(design, part.accepted)
    return posterior


def _quantity_spread(ratios: np.ndarray, campaign: Campaign) -> tuple[np.ndarray, float]:
    """Band means and variance of quantity over its prediction; a wide guess where buyers are few."""
    ranks = (np.arange(2_000) + 0.5) / 2_000
    if len(ratios) >= MIN_BUYERS:
        values = np.quantile(ratios, ranks)
    else:
        values = np.exp(COLD_LOG_SPREAD * ndtri(ranks) * (campaign.pricing.max_quantity > 1))
    values /= values.mean()
    bands = np.split(values, np.searchsorted(ranks, BANDS[1:-1]))
    return np.array([band.mean() for band in bands]), max(float(values.var()), LEAST_DISPERSION)


def _commonest_segment(campaign: Campaign, log: Log) -> dict[str, Any]:
    per, segment = campaign.constraints.per, log.segment
    if not per or segment is None or not len(codes := segment.codes[segment.codes >= 0]):
        return {}
    return {per: segment.levels[np.bincount(codes).argmax()]}


def _typical_context(encoder: Encoder, rows: np.ndarray) -> dict[str, Any]:
    context: dict[str, Any] = {}
    for name, values in zip(encoder.features.numeric, rows.T, strict=False):
        known = values[~np.isnan(values)]
        context[name] = float(f"{np.quantile(known, 0.5, method='lower'):.6g}") if len(known) else None
    for name, levels in zip(encoder.features.categorical, encoder.levels, strict=True):
        context[name] = levels[0] if levels else None
    return context
