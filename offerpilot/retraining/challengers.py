"""The logs that challengers are fitted on."""

from dataclasses import replace

import numpy as np

from offerpilot.logs import Log, read_logs
from offerpilot.models.model import BAND_WEIGHTS, Model

# After a change, older sessions mislead. So each further challenger takes the latest third of the one before.
SHRINK, MOST_SHORTER = 3, 3
LEAST_BUYERS = 200  # for a challenger that does without the older sessions
MAX_STAND_INS = 200_000
MAX_REUSE = 10  # stand-ins per archived context; with more, trees would learn those contexts by heart
UNCOUNTED_HISTORY = 10_000  # assumed for a trained bundle of format 1, which does not say
CHUNK = 4_096


def training_logs(live: Model, archived: Log, history: Log | None) -> list[Log]:
    """All that is known, then ever shorter runs of the latest sessions.

    Without `history`, stand-ins take the place of the sessions that only the live model has seen.
    """
    whole = (
        _with_stand_ins(live, archived) if history is None else read_logs(live.campaign, [history, archived])
    )
    sizes = [len(archived) // SHRINK**k for k in range(MOST_SHORTER + 1)]
    latest = [archived[len(archived) - size :] for size in sizes if size * SHRINK <= 2 * len(whole)]
    return [whole, *(log for log in latest if np.count_nonzero(log.quantity) >= LEAST_BUYERS)][
        : MOST_SHORTER + 1
    ]


def _with_stand_ins(live: Model, archived: Log) -> Log:
    """Archived contexts, each with a random offer and an outcome drawn from the live model as it was trained.

    This is distillation. It keeps what that model knew of such customers, but not of kinds the archive lacks.
    """
    known = UNCOUNTED_HISTORY * bool(live.purchase.text) if live.trained_on is None else live.trained_on
    if live.trained_until is not None and archived.time is not None:
        known -= int(np.count_nonzero(archived.time <= live.trained_until))
    count = min(known, MAX_STAND_INS, MAX_REUSE * len(archived))
    if count <= 0:
        return archived
    rng = np.random.default_rng(len(archived))
    drawn = np.resize(rng.permutation(len(archived)), count)
    log = archived[np.concatenate([drawn, np.arange(len(archived))])]
    log.offer[:count] = rng.integers(len(live.campaign.offers), size=count)
    for start in range(0, count, CHUNK):
        rows = slice(start, min(start + CHUNK, count))
        log.quantity[rows] = _draw_quantities(live, log[rows], rng)
    for column, blank in ((log.price, np.nan), (log.unfilled, 0)):
        if column is not None:
            column[:count] = blank
    return replace(log, propensity=None)


def _draw_quantities(model: Model, log: Log, rng: np.random.Generator) -> np.ndarray:
    design = model.design(model.encoder.from_log(log), log.candidates(model.campaign))
    conversion, size = model.predict(design[np.arange(len(log)), log.offer])
    units = np.maximum(np.rint(size * rng.choice(model.ratios, len(log), p=BAND_WEIGHTS)), 1)
    return units * (rng.random(len(log)) < conversion)
