"""Reach the Redis server that holds a campaign, alone or behind Sentinel or Cluster.

    redis://[[user]:password@]host[:port][/db]      rediss:// for TLS      unix:///path
    redis+sentinel://[[user]:password@]host:port[,host:port...]/service[/db][?sentinel_password=...]
    redis+cluster://[[user]:password@]host:port[,host:port...]

A campaign lives on one primary, so every form resolves to a plain client. After any `RedisError`,
connect again: the primary may have moved.
"""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from ssl import SSLContext
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from redis import AuthenticationError, Redis, RedisError
from redis.asyncio import ConnectionPool
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from offerpilot.errors import InputError
from offerpilot.ledger.events import Keys

LOOKUP_SECONDS = 0.5
PROMOTING = (b"select_slave", b"send_slaveof_noone", b"wait_promotion")  # Sentinel's failover states
OWN_OPTIONS = ("sentinel_username", "sentinel_password", "disk")


class FailingOver(RedisError):
    """Sentinel is promoting a replica, so what the primary is told now would be lost."""


class Endpoint(NamedTuple):
    """What it takes to talk to the primary without redis-py."""

    url: str  # as `primary_url` gave it
    path: str | None
    host: str
    port: int
    tls: SSLContext | None
    greeting: list[tuple[Any, ...]]
    disk: str | None  # for a lone server's own Redis, a folder on the disk that it writes to


class _Answer(NamedTuple):
    host: str
    port: int
    name: str = ""  # the host name that the server announces beside its address
    epoch: int = 0  # rises with each failover
    promoting: bool = False


def connect(url: str, campaign_name: str, timeout: float = 5.0) -> Redis:
    """A client for the campaign's current primary. It never sends a command twice by itself."""
    return _client(primary_url(url, campaign_name), timeout)


def endpoint_of(url: str, campaign_name: str) -> Endpoint:
    primary = primary_url(url, campaign_name)
    parsed: Any = ConnectionPool.from_url(_plain(primary)).make_connection()
    login = [part for part in (parsed.username, parsed.password or "") if part is not None]
    return Endpoint(
        primary,
        getattr(parsed, "path", None),
        getattr(parsed, "host", ""),
        getattr(parsed, "port", 0),
        parsed.ssl_context.get() if primary.startswith("rediss") else None,
        [("AUTH", *login)] * any(login) + [("SELECT", parsed.db)] * bool(parsed.db),
        _options(url).get("disk"),
    )


def primary_url(url: str, campaign_name: str) -> str:
    """The plain URL of the server that takes this campaign's writes now."""
    scheme, _, kind = url.partition("://")[0].partition("+")
    if scheme not in ("redis", "rediss", "unix") or kind not in ("", "sentinel", "cluster"):
        raise InputError(
            "a Redis URL starts with redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://"
        )
    if not kind:
        return url
    parts, options = urlsplit(url), _options(url)
    login, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    ask = partial(_ask_sentinel, service) if kind == "sentinel" else partial(_ask_cluster, campaign_name)
    logins = [login + at, ""]  # sentinels often have no password, though their servers do
    if "sentinel_password" in options:
        user, password = (quote(options.get(name, ""), safe="") for name in OWN_OPTIONS[:2])
        logins = [f"{user}:{password}@"]

    def ask_seed(seed: str) -> _Answer | RedisError:
        for login in logins:
            try:
                answer = ask(f"{scheme}://{login}{seed}?{parts.query}")
                return answer._replace(host=answer.host or _host(seed))
            except AuthenticationError as error:
                refusal = error
            except RedisError as error:
                return error
        return refusal

    # All are asked, since only the sentinel that leads a failover knows of it at once.
    seeds = hosts.split(",")
    with ThreadPoolExecutor(len(seeds)) as threads:
        replies = list(threads.map(ask_seed, seeds))
    if not (answers := [reply for reply in replies if isinstance(reply, _Answer)]):
        raise RedisError(f"no {kind} node names the primary: {replies[0]}")
    found = max(answers, key=lambda answer: (answer.epoch, answer.promoting))
    if found.promoting:
        raise FailingOver("Sentinel is promoting a replica")
    host = _certified_name(found, [_host(seed) for seed in seeds]) if scheme == "rediss" else found.host
    host = f"[{host}]" if ":" in host else host
    return f"{scheme}://{login}{at}{host}:{found.port}/{database or 0}?{parts.query}"


def _host(seed: str) -> str:
    return urlsplit(f"//{seed}").hostname or "localhost"


def _certified_name(found: _Answer, seeds: list[str]) -> str:
    """Nodes give their addresses, where certificates hold names. Take the user's name for it, or its own."""
    family = socket.AF_INET6 if ":" in found.host else socket.AF_INET
    for name in seeds:
        with suppress(OSError):
            if {address[0] for *_, address in socket.getaddrinfo(name, None, family)} == {found.host}:
                return name
    return found.name or found.host


def _options(url: str) -> dict[str, str]:
    return dict(parse_qsl(url.partition("?")[2]))


def _plain(url: str) -> str:
    """The URL as redis-py takes it."""
    known = {name: value for name, value in _options(url).items() if name not in OWN_OPTIONS}
    if "ssl_ca_certs" in known:  # by default, openssl makes an authority without the key usage extension
        known.setdefault("ssl_exclude_verify_flags", "VERIFY_X509_STRICT")
    return f"{url.partition('?')[0]}?{urlencode(known)}"


def _client(url: str, timeout: float) -> Redis:
    try:
        return Redis.from_url(
            _plain(url),
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
        )
    except ValueError as error:
        raise InputError(f"cannot use the Redis URL: {error}") from None


def _ask_sentinel(service: str, url: str) -> _Answer:
    with _client(url, LOOKUP_SECONDS) as node:
        # In this order, a promotion that ends between the two questions still shows as one.
        fields = node.execute_command("SENTINEL", "MASTER", unquote(service))
        host, port = node.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", unquote(service))
    state = dict(zip(fields[::2], fields[1::2], strict=True))
    promoting = state.get(b"failover-state") in PROMOTING
    return _Answer(host.decode(), int(port), epoch=int(state[b"config-epoch"]), promoting=promoting)


def _ask_cluster(campaign_name: str, url: str) -> _Answer:
    slot = key_slot(Keys.of(campaign_name)[0].encode())
    with _client(url, LOOKUP_SECONDS) as node:
        ranges = node.execute_command("CLUSTER", "SLOTS")
    for first, last, (host, port, _, *more), *_ in ranges:
        if first <= slot <= last:
            extras = dict(zip(more[0][::2], more[0][1::2], strict=True)) if more else {}
            return _Answer((host or b"").decode(), port, extras.get(b"hostname", b"").decode())
    raise RedisError("no node holds the campaign's slot")
