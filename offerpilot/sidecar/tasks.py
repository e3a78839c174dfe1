"""What the sidecar's jobs run, each in a process of its own."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import orjson
from redis import RedisError

from offerpilot.archive import open_archive
from offerpilot.archive.layout import EVALUATION, EVALUATION_FORMAT, REPORT
from offerpilot.campaign import Campaign, CampaignSource, load_campaign
from offerpilot.errors import InputError
from offerpilot.files import atomic_write, exists, inside
from offerpilot.service.runtime.log import start_log
from offerpilot.sidecar.jobs import REDIS_VARIABLE

NICENESS = 10  # where cores are short, a job gets a tenth of what a serving worker does

logger = logging.getLogger("offerpilot")


def campaign_of(source: CampaignSource) -> Campaign:
    """The campaign in a model's folder or a campaign file."""
    if isinstance(source, Campaign) or not (Path(source).is_dir() or exists(inside(source, "model.json"))):
        return load_campaign(source)
    from offerpilot.models.bundle import load_model

    return load_model(source).campaign


def export(folder: Path) -> None:
    from offerpilot.archive.export import export_sessions

    export_sessions(folder)


def delete(folder: Path, keep_days: str) -> None:
    from offerpilot.archive.erasure import delete_old_days

    if days := delete_old_days(folder, int(keep_days)):
        logger.info("Deleted the archive's days up to %s", days[-1])


def evaluate(folder: Path, source: str, days: str, *policies: str) -> None:
    """Store each policy's evaluation on the latest days, or why there is none yet."""
    from offerpilot.offline_eval import evaluation

    campaign, sessions = campaign_of(source), open_archive(folder, int(days))
    results, refusals = {}, {}
    for policy in policies:
        try:
            result = evaluation.evaluate(campaign, sessions, policy=policy)
        except InputError as error:
            refusals[policy] = str(error)
            logger.warning("%s was not evaluated: %s", policy, error)
            continue
        results[policy] = result.to_dict()
        if policy == policies[0]:
            result.write_report(folder / REPORT)
    document = {"format": EVALUATION_FORMAT, "time": time.time(), "policies": results, "refusals": refusals}
    with atomic_write(folder / EVALUATION) as draft:
        draft.write_bytes(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))


def retrain(folder: Path, seconds: str, *history: str) -> None:
    with suppress(OSError):  # Linux may share the CPU by session first, where only this counts.
        if os.getsid(0) == os.getpid():
            Path("/proc/self/autogroup").write_text(str(NICENESS))
    from offerpilot.retraining import cycle

    cycle.retrain(folder, os.environ[REDIS_VARIABLE], float(seconds), history)


TASKS: dict[str, Callable[..., None]] = {task.__name__: task for task in (export, delete, evaluate, retrain)}


def main(task: str, folder: str, *arguments: str) -> None:
    os.nice(NICENESS)
    start_log()
    threading.Thread(target=_end_with_sidecar, daemon=True).start()
    try:
        TASKS[task](Path(folder), *arguments)
    except (InputError, OSError, RedisError) as error:
        logger.error("The %s job failed: %s", task, error)
        sys.exit(1)


def _end_with_sidecar() -> None:
    os.read(sys.stdin.fileno(), 1)  # The pipe closes even if the sidecar is killed outright.
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
