"""`forget`: remove a member's id and features from Redis and the archive, and leave every total alone."""

import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from offerpilot.archive.erasure import erase_from_days, erase_from_events
from offerpilot.archive.layout import EVENTS, event_files, read_settings
from offerpilot.archive.locks import days_lock, events_lock
from offerpilot.archive.search import events_with, files_with
from offerpilot.errors import InputError
from offerpilot.files import remove_drafts
from offerpilot.labels import label
from offerpilot.ledger.erasure import erase
from offerpilot.records.places import Folder, Place, open_places
from offerpilot.records.stream import rewrite_stream, waiting_events
from offerpilot.reports import Page, Result
from offerpilot.service.published import published_campaign
from offerpilot.service.settings import FORMAT, Settings

POLL_SECONDS = 0.02
FORMAT_1_LEASE_SECONDS = 2  # a running server renews its learner's lease for this long


@dataclass(frozen=True, repr=False)
class Erasure(Result):
    """What `forget` removed. It does not repeat the member's id, so it can be kept as a receipt."""

    sessions: int
    campaigns: list[str]
    archives: list[str]
    redis: bool
    redis_log_rewritten: bool
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def page(self) -> Page:
        count = f"{self.sessions:,} session{'s' * (self.sessions != 1)}"
        answer = f"Removed the member's id and features from {count}. Totals have not changed."
        nothing = "No session has this member id. Ids are matched exactly, letter case too."
        searched = ["Redis"] * self.redis + ["its log files"] * self.redis_log_rewritten + self.archives
        about = {"Campaign": ", ".join(self.campaigns), "Cleared": ", ".join(searched)}
        return Page("Forget a member", answer if self.sessions else nothing, about=about, notes=self.notes)


def forget(
    member_id: str | int,
    *,
    redis: str | None = None,
    data_dir: Folder | None = None,
    archive: Folder | None = None,
    campaign: str | None = None,
) -> Erasure:
    """Remove a member's id and features, while the service and its sidecar go on.

    Their sessions stay, with offers, amounts and segments, so no total changes. If this is cut short,
    call it again. A session that the member starts meanwhile or later is recorded as usual.
    """
    if not (member := str(member_id)):
        raise InputError("the member id is empty")
    with open_places(redis, data_dir, archive, campaign) as places:
        for place in places:
            if not place.archive and not data_dir and place.client.exists(place.keys.archived):
                raise InputError(f"campaign {place.campaign!r} has an archive; give it with --archive")
        sessions = sum(_forget(place, member) for place in places)
        if data_dir:
            _rewrite_log(places[0].client, Path(data_dir, "redis"))
    names, archives = [p.campaign for p in places], [str(p.archive) for p in places if p.archive]
    return Erasure(
        sessions, names, archives, bool(redis or data_dir), bool(data_dir), _notes(redis, data_dir)
    )


def _forget(place: Place, member: str) -> int:
    """The events go last, since they alone lead from a member to their other records."""
    client, folder = place.client, place.archive
    with ExitStack() as locks:
        # The stream is read first, so an event that moves meanwhile is seen twice rather than never.
        events = waiting_events(client, place.keys, "member_id", member) if client else []
        if folder:
            locks.enter_context(days_lock(folder))
        files = event_files(folder) if folder else []
        holding = files_with(files[:-1], "member_id", member) + files[-1:]
        events += [event for path in holding for event in events_with(path, "member_id", member)]
        sessions = {data["session_id"] for _, _, data in events}
        if campaign := client and published_campaign(client, place.keys):
            _upgrade_state(place)
            erase(client, place.keys, member, sorted(sessions))
        per = read_settings(folder).per if folder else campaign.constraints.per if campaign else None
        if folder:
            erase_from_days(folder, member, holding)
            for path in holding[:-1]:
                erase_from_events(path, member, per)
            locks.enter_context(events_lock(folder))
        if client:
            rewrite_stream(client, place.keys, partial(_without, member, per))
        if folder:
            remove_drafts(folder / EVENTS, older_than=0)
            for path in set(event_files(folder)) - set(files[:-1]):
                erase_from_events(path, member, per)
    return len(sessions)


def _upgrade_state(place: Place) -> None:
    """Format 1 holds member ids throughout. Migrating it would stop a server of that release."""
    stored, lease_ends = place.client.hmget(place.keys.state, "settings", "lease_ends")
    if (settings := Settings.parse(stored)).format < FORMAT:
        from offerpilot.service.migration import migrate  # slow to import

        if int(lease_ends or 0) in range(now := place.client.time()[0], now + FORMAT_1_LEASE_SECONDS + 1):
            raise InputError(
                f"release 0.1.0 is serving campaign {place.campaign!r}; upgrade or stop it first"
            )
        migrate(place.client, place.keys, settings)


def _without(member: str, per: str | None, event: dict[str, Any]) -> dict[str, Any]:
    if event.get("member_id") != member:
        return event
    segment = label(event["context"].get(per)) or None
    return event | {"member_id": None, "context": {}, "why": None, "segment": segment, "forgotten": True}


def _rewrite_log(client: Any, folder: Path) -> None:
    """Have our own Redis write its log afresh from memory, and drop the old one."""

    def settled() -> dict[str, Any]:
        while (state := client.info("persistence"))["aof_rewrite_in_progress"] or state[
            "aof_rewrite_scheduled"
        ]:
            time.sleep(POLL_SECONDS)
        return state

    settled()  # A rewrite that is under way began with the member in it.
    for path in folder.glob("temp-*.aof"):  # what killed rewrites left
        path.unlink(missing_ok=True)
    client.bgrewriteaof()
    if settled()["aof_last_bgrewrite_status"] != "ok":
        raise InputError(
            f"Redis could not rewrite its log, which still has the member; see {folder}/redis.log"
        )


def _notes(redis: str | None, data_dir: Folder | None) -> list[str]:
    if data_dir:
        copies = Path(data_dir, "redis").glob("*-replaced-*")
        return [f"{path} is a copy of earlier books, and was not touched." for path in copies]
    if redis:
        return ["Redis's files keep the member until BGREWRITEAOF or the next snapshot, on each replica too."]
    return ["Redis was not given, so it was not touched. Use --redis or --data-dir if it still runs."]
