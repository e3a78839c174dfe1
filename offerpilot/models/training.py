"""`train`: fit a model, say how well it predicts the latest rows, and save it."""

from dataclasses import asdict, dataclass
from os import PathLike
from typing import Any

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score
from threadpoolctl import threadpool_limits

from offerpilot.campaign import Campaign, CampaignSource, load_campaign
from offerpilot.logs import Log, read_log
from offerpilot.models.bundle import save_model
from offerpilot.models.fitting import fit
from offerpilot.models.layer import STEP
from offerpilot.models.model import Model
from offerpilot.models.trees import MIN_BUYERS
from offerpilot.progress import progress
from offerpilot.tables import Labels, Source
from offerpilot.text import format_table

CHECKED_SHARE = 0.3
MAX_CHECKED = 20_000
MAX_BEFORE_CHECK = 200_000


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


@dataclass(frozen=True)
class Training:
    model: Model
    rows: int
    checks: list[Check]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        checks = [asdict(check) for check in self.checks]
        return {
            "model_version": self.model.version,
            "rows": self.rows,
            "checks": checks,
            "warnings": self.warnings,
        }

    def __str__(self) -> str:
        lines = [
            f"Model {self.model.version} of campaign {self.model.campaign.name}, from {self.rows:,} sessions."
        ]
        if self.checks:
            header = [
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
            cells = [list(asdict(check).values()) for check in self.checks]
            rows = [[row[0], *row[1:]] for row in cells]
            lines += [
                "",
                "The latest rows, each predicted from earlier rows only:",
                format_table([header, *rows]),
            ]
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])


def train(
    campaign: CampaignSource, log: Source | Log | None, out: str | PathLike[str] | None = None
) -> Training:
    """Fit a model to a log, or with None start cold, and save the bundle in the folder `out`."""
    campaign = load_campaign(campaign)
    with progress("Training", total=3) as bar, threadpool_limits(1, "blas"):
        history = no_history(campaign) if log is None else read_log(campaign, log)
        bar.update()
        model = fit(campaign, history)
        bar.update()
        checks = _check_latest(campaign, history)
        bar.update()
    if out is not None:
        save_model(model, out)
    return Training(model, len(history), checks, _warnings(campaign, history))


def no_history(campaign: Campaign) -> Log:
    features, nothing = campaign.features, np.zeros(0, np.int32)
    numeric = np.zeros((0, len(features.numeric)), np.float32)
    return Log(
        numeric, [Labels(nothing, []) for _ in features.categorical], nothing, np.zeros(0), np.zeros(0)
    )


def _check_latest(campaign: Campaign, log: Log) -> list[Check]:
    """Refit without the latest rows, then predict them as serving would: learning from each in turn."""
    cut = len(log) - min(int(CHECKED_SHARE * len(log)), MAX_CHECKED)
    if cut == len(log):
        return []
    model, latest = fit(campaign, log[max(0, cut - MAX_BEFORE_CHECK) : cut]), log[cut:]
    rows, beliefs, predictions = model.encoder.from_log(latest), model.beliefs, []
    for start in range(0, len(latest), STEP):
        part = slice(start, start + STEP)
        design = model.design(rows[part])
        shown = design[np.arange(len(design)), latest.offer[part]]
        predictions.append(model.predict(shown, beliefs))
        beliefs = beliefs.learn(shown, latest.quantity[part])
    conversion, size = np.hstack(predictions)
    groups = [(name, latest.offer == i) for i, name in enumerate(campaign.offer_ids)]
    groups.append(("all", np.ones(len(latest), bool)))
    return [_check(name, latest.quantity[rows], conversion[rows], size[rows]) for name, rows in groups]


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
        float(roc_auc_score(bought, conversion)) if 0 < bought.mean() < 1 else None,
        float(log_loss(bought, conversion, labels=[False, True])),
        float(quantity[bought].mean()) if bought.any() else None,
        float(size[bought].mean()) if bought.any() else None,
    )


def _warnings(campaign: Campaign, log: Log) -> list[str]:
    if not len(log):
        return ["there is no history, so this model starts cold; train again once the archive has purchases"]
    buyers = np.bincount(log.offer[log.quantity > 0], minlength=len(campaign.offers))
    warnings = list(log.notes)
    warnings += [
        f"offer {name} has {count} buyers, so its predictions lean on the other offers until it is served"
        for name, count in zip(campaign.offer_ids, buyers, strict=True)
        if count < MIN_BUYERS
    ]
    if above := np.count_nonzero(log.quantity > campaign.pricing.max_quantity):
        warnings.append(f"{above} purchases are above max_quantity and were read as max_quantity")
    return warnings
