"""Reach the Redis server that holds a campaign, alone or behind Sentinel or Cluster.

    redis://[[user]:password@]host[:port][/db]      rediss:// for TLS      unix:///path
    redis+sentinel://[[user]:password@]host:port[,host:port...]/service[/db]
    redis+cluster://[[user]:password@]host:port[,host:port...]

A campaign lives on one primary, so every form resolves to a plain client. After any `RedisError`,
connect again: the primary may have moved.
"""

from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import AuthenticationError, Redis, RedisError
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from offerpilot.errors import InputError
from offerpilot.ledger.events import Keys

LOOKUP_SECONDS = 0.5


def connect(url: str, campaign_name: str, timeout: float = 5.0) -> Redis:
    """A client for the campaign's current primary. It never sends a command twice by itself."""
    return _client(primary_url(url, campaign_name), timeout)


def primary_url(url: str, campaign_name: str) -> str:
    """The plain URL of the server that takes this campaign's writes now."""
    scheme, _, kind = url.partition("://")[0].partition("+")
    if scheme not in ("redis", "rediss", "unix") or kind not in ("", "sentinel", "cluster"):
        raise InputError(
            "a Redis URL starts with redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://"
        )
    if not kind:
        return url
    parts = urlsplit(url)
    login, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    ask = partial(_ask_sentinel, service) if kind == "sentinel" else partial(_ask_cluster, campaign_name)
    failure = RedisError(f"no {kind} node knows the primary")
    for seed in hosts.split(","):
        try:
            try:
                found = ask(f"{scheme}://{login}{at}{seed}?{parts.query}")
            except AuthenticationError:  # sentinels often have no password, though their servers do
                found = ask(f"{scheme}://{seed}?{parts.query}")
        except RedisError as error:
            failure = error
            continue
        if found:
            host = found[0].decode() or seed.rpartition(":")[0]
            host = f"[{host}]" if ":" in host else host
            return f"{scheme}://{login}{at}{host}:{int(found[1])}/{database or 0}?{parts.query}"
    raise failure


def _client(url: str, timeout: float) -> Redis:
    try:
        return Redis.from_url(
            url,
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
        )
    except ValueError as error:
        raise InputError(f"cannot use the Redis URL: {error}") from None


def _ask_sentinel(service: str, url: str) -> Any:
    with _client(url, LOOKUP_SECONDS) as node:
        return node.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", unquote(service))


def _ask_cluster(campaign_name: str, url: str) -> Any:
    slot = key_slot(Keys.of(campaign_name).state.encode())
    with _client(url, LOOKUP_SECONDS) as node:
        ranges = node.execute_command("CLUSTER", "SLOTS")
    return next((primary for first, last, primary, *_ in ranges if first <= slot <= last), None)
