"""`train`: fit a model, say how well it predicts the latest rows, and save it."""

from dataclasses import asdict, astuple, dataclass
from os import PathLike
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from offerpilot.campaign import Campaign, CampaignSource, load_campaign
from offerpilot.logs import Log, read_logs
from offerpilot.models.boosting import MIN_BUYERS
from offerpilot.models.bundle import save_model
from offerpilot.models.feasibility import check_window_risk
from offerpilot.models.fitting import fit
from offerpilot.models.history import History
from offerpilot.models.layer import STEP
from offerpilot.models.leaks import auc
from offerpilot.models.model import Model
from offerpilot.models.warm_up import WarmUp, warm_up
from offerpilot.progress import progress
from offerpilot.reports import Page, Result, Section
from offerpilot.tables import Labels, Source

CHECKED_SHARE = 0.3
MAX_CHECKED = 20_000
MAX_BEFORE_CHECK = 200_000
HEADER = [
    "offer",
    "sessions",
    "buyers",
    "conversion",
    "predicted",
    "AUC",
    "log loss",
    "quantity",
    "predicted",
]


@dataclass(frozen=True)
class Check:
    """Predictions against outcomes, for one offer or for all. None where there is too little to tell."""

    offer: str
    sessions: int
    buyers: int
    conversion: float | None = None
    predicted_conversion: float | None = None
    auc: float | None = None
    log_loss: float | None = None
    quantity: float | None = None
    predicted_quantity: float | None = None


@dataclass(frozen=True, repr=False)
class Training(Result):
    model: Model
    sessions: int
    checks: list[Check]
    warnings: list[str]
    warm_up: WarmUp | None = None

    def rows(self) -> list[dict[str, Any]]:
        return [asdict(check) for check in self.checks]

    def to_dict(self) -> dict[str, Any]:
        return {
            "model_version": self.model.version,
            "rows": self.sessions,
            "checks": self.rows(),
            "warnings": self.warnings,
            "warm_up": self.warm_up and asdict(self.warm_up),
        }

    def page(self) -> Page:
        heading = "The latest rows, each predicted from earlier rows only"
        return Page(
            f"Training of {self.model.campaign.name}",
            f"Model {self.model.version} was fitted to {self.sessions:,} sessions.",
            notes=[*self.warnings, *([str(self.warm_up)] if self.warm_up else [])],
            sections=[Section(heading, table=[HEADER, *map(astuple, self.checks)])] if self.checks else [],
        )


def train(
    campaign: CampaignSource,
    log: Source | Log | list[Source | Log] | None = None,
    out: str | PathLike[str] | None = None,
) -> Training:
    """Fit a model to a log or a list of them, or with None start cold, and save it in the folder `out`.

    Every feature must have been known before its session's offer was shown.
    """
    campaign = load_campaign(campaign)
    logs = list(log) if isinstance(log, list | tuple) else [] if log is None else [log]
    with progress("Training", total=3) as bar, threadpool_limits(1, "blas"):
        history = read_logs(campaign, logs) if logs else no_history(campaign)
        bar.update()
        model = fit(campaign, history)
        check_window_risk(model, history)
        bar.update()
        checks = _check_latest(campaign, history)
        bar.update()
    if out is not None:
        save_model(model, out)
    return Training(model, len(history), checks, _warnings(campaign, history), warm_up(model, history))


def no_history(campaign: Campaign) -> Log:
    features, nothing = campaign.features, np.zeros(0, np.int32)
    numeric = np.zeros((0, len(features.numeric)), np.float32)
    return Log(
        numeric, [Labels(nothing, []) for _ in features.categorical], nothing, np.zeros(0), np.zeros(0)
    )


def _check_latest(campaign: Campaign, log: Log) -> list[Check]:
    """Refit without the latest rows, then predict them as serving would: learning from each in turn."""
    cut = len(log) - min(int(CHECKED_SHARE * len(log)), MAX_CHECKED)
    if not (log.offer[cut:] < len(campaign.offers)).any():
        return []
    model = fit(campaign, log[max(0, cut - MAX_BEFORE_CHECK) : cut])
    latest, posterior, predictions = History.of(campaign, model.encoder, log[cut:]), model.posterior, []
    for start in range(0, len(latest), STEP):
        part = latest[start : start + STEP]
        shown = part.design(model)
        predictions.append(model.predict(shown, posterior, part.candidates.max_quantity))
        posterior = posterior.learn(shown, part.accepted)
    conversion, size = np.hstack(predictions)
    groups = [(name, latest.shown == i) for i, name in enumerate(campaign.offer_ids)]
    groups.append(("all", np.ones(len(latest), bool)))
    return [_check(name, latest.accepted[rows], conversion[rows], size[rows]) for name, rows in groups]


def _check(offer: str, quantity: np.ndarray, conversion: np.ndarray, size: np.ndarray) -> Check:
    bought = quantity > 0
    if not len(bought):
        return Check(offer, 0, 0)
    return Check(
        offer,
        len(bought),
        int(bought.sum()),
        float(bought.mean()),
        float(conversion.mean()),
        auc(bought, conversion) if 0 < bought.mean() < 1 else None,
        float(-np.log(np.where(bought, conversion, 1 - conversion).clip(np.finfo(float).eps)).mean()),
        float(quantity[bought].mean()) if bought.any() else None,
        float(size[bought].mean()) if bought.any() else None,
    )


def _warnings(campaign: Campaign, log: Log) -> list[str]:
    if not len(log):
        return ["there is no history, so this model starts cold; train again once the archive has purchases"]
    buyers = np.bincount(log.offer[(log.quantity > 0) & (log.offer >= 0)], minlength=len(campaign.offers))
    warnings = list(log.notes)
    warnings += [
        f"offer {name} has {count} buyers, so its predictions lean on the other offers until it is served"
        for name, count in zip(campaign.offer_ids, buyers, strict=False)
        if count < MIN_BUYERS
    ]
    if above := np.count_nonzero(log.quantity > campaign.pricing.max_quantity):
        warnings.append(f"{above} purchases are above max_quantity and were read as max_quantity")
    return warnings
