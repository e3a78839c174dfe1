"""A lone server's `archive` folder always belongs to the campaign that it serves."""

import logging
import re
import shutil
from pathlib import Path

from redis import RedisError

from offerpilot.archive.layout import archives_in, is_archive, read_settings
from offerpilot.archive.locks import sidecar_lock
from offerpilot.archive.store import EventStore
from offerpilot.campaign import Campaign
from offerpilot.errors import InputError
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import Keys
from offerpilot.service.published import published_campaign
from offerpilot.sidecar.archiver import Archiver, lease_key
from offerpilot.sidecar.jobs import Job

NAME_LETTERS = 60

logger = logging.getLogger(__name__)


def lone_campaign(name: str, url: str, folder: Path) -> Campaign:
    """Make `folder` this campaign's, and return it from Redis, since the model's folder may be gone."""
    try:
        with connect(url, name) as client:
            if not (campaign := published_campaign(client, Keys.of(name))):
                raise InputError(f"Redis does not hold campaign {name!r}")
            if not is_archive(folder):
                client.delete(lease_key(Keys.of(name)))  # The folder that held it is gone.
        _hand_over(folder, name, url)
    except RedisError as error:
        raise InputError(f"cannot reach Redis: {error}") from None
    folder.mkdir(exist_ok=True)  # Never its parents, which someone may be replacing.
    return campaign


def _hand_over(folder: Path, campaign: str, url: str) -> None:
    """Finish another campaign's archive and move it beside `folder`, and bring back this one's own."""
    if is_archive(folder) and (former := read_settings(folder)).campaign != campaign:
        with sidecar_lock(folder).acquire(blocking=True):
            archiver = Archiver(EventStore(folder), url)
            while archiver.step():
                pass
            export = Job(0, "export", folder)
            export.start()
            export.stop(None)
            name = re.sub(r"[^\w.-]+", "-", former.campaign, flags=re.ASCII)[:NAME_LETTERS]
            aside = folder.with_name(f"{folder.name}-{name}")
            aside = aside.with_name(f"{aside.name}-{former.id}") if aside.exists() else aside
            folder.rename(aside)
        logger.warning("The archive of campaign %r has moved to %s", former.campaign, aside)
    if not any(folder.glob("[!.]*")):
        for earlier in archives_in(folder.parent):
            if read_settings(earlier).campaign == campaign:
                shutil.rmtree(folder, ignore_errors=True)  # It holds at most a lock.
                earlier.rename(folder)
                return
