"""Where a campaign's records are: in Redis, in an archive, or both."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from redis import RedisError

from offerpilot.archive.layout import archives_in, is_archive, read_settings
from offerpilot.errors import InputError
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import Keys
from offerpilot.service.runtime.embedded_redis import redis_at

Folder = str | PathLike[str]


class Place(NamedTuple):
    campaign: str
    client: Any  # None without Redis
    archive: Path | None

    @property
    def keys(self) -> Keys:
        return Keys.of(self.campaign)


@contextmanager
def open_places(
    redis: str | None, data_dir: Folder | None, archive: Folder | None, campaign: str | None
) -> Iterator[list[Place]]:
    """Each campaign that these options reach. An `archive` or a `campaign` narrows them to one."""
    if not (redis or data_dir or archive):
        raise InputError(
            "say where the records are: give a lone server's --data-dir, such as model/state, "
            "or --redis URL and --archive DIR"
        )
    if data_dir and not Path(data_dir, "redis").is_dir():
        raise InputError(f"{data_dir} holds no campaign; it is the folder that `offerpilot serve` names")
    if archive and not is_archive(archive):
        raise InputError(f"{archive} is not an archive; if no sidecar has run yet, leave --archive out")
    folders = [Path(archive)] if archive else archives_in(Path(data_dir)) if data_dir else []
    archives = {read_settings(folder).campaign: folder for folder in folders}
    if archive and campaign and campaign not in archives:
        raise InputError(f"{archive} is the archive of campaign {min(archives)!r}, not {campaign!r}")
    try:
        with ExitStack() as stack:
            url = stack.enter_context(redis_at(redis, data_dir, share=True)) if redis or data_dir else None
            names = [campaign] if campaign else list(archives)
            if url and not campaign and not archive:
                names += sorted(_campaigns(url) - archives.keys())
            places = [
                Place(name, url and stack.enter_context(connect(url, name)), archives.get(name))
                for name in names
            ]
            if not any(place.archive or place.client.exists(*place.keys) for place in places):
                raise InputError(f"Redis holds no campaign{f' named {campaign!r}' if campaign else ''}")
            yield places
    except RedisError as error:
        raise InputError(f"cannot use Redis: {error}") from None


def _campaigns(url: str) -> set[str]:
    if "+cluster://" in url:
        raise InputError("on a cluster, name the campaign with --campaign")
    with connect(url, "") as client:
        keys = [key.decode() for key in client.scan_iter("offerpilot:{*}:*", 10_000)]
    return {unquote(key[key.index("{") + 1 : key.index("}")]) for key in keys}
