"""Files in Azure Storage and S3, through fsspec and each cloud's usual credentials."""

import atexit
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import IO, Any
from urllib.parse import unquote

from offerpilot.errors import InputError, needs_lake

PROTOCOLS = {"s3": "s3", "s3a": "s3", "az": "az", "abfs": "az", "abfss": "az"}
BLOCK_BYTES = 1 << 20
REQUEST_BYTES = 8 << 20
REQUESTS_AT_ONCE = 4

_URL = re.compile(r"(\w+)://([^/@]+)(?:@(\w+)\.[\w.-]+)?(/.*)?", re.DOTALL)
_SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASSWORD|CONNECTION_STRING")
_MIN_SECRET_LENGTH = 8
_REFUSED = re.compile(
    r"(?i)Authoriz|Authenticat|credential|Forbidden|AccessDenied|AccessKeyId|Signature|account_name|padding|base64"
)
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, or the machine's role",
    "az": "AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME with a key, a token or a login",
}


def checked(url: str) -> str:
    """The URL, if it is of a known store and carries no credentials, so that messages may show it."""
    scheme = url.partition(":")[0].lower()
    if scheme not in PROTOCOLS:
        raise InputError(
            f"cannot use a {scheme}:// URL; give a local path, s3://BUCKET/PATH, az://CONTAINER/PATH "
            "or abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH"
        )
    found = _URL.fullmatch(url)
    if not found or re.search("[:?;]", found[2]) or "?" in url:
        raise InputError(
            f"a {scheme}:// URL takes a container and a path, and no key or token; "
            f"for those, use {_CREDENTIALS[PROTOCOLS[scheme]]}"
        )
    return url


def identity(url: str) -> str:
    """The same for every spelling of one object's URL."""
    scheme, container, _, path = _URL.findall(checked(url))[0]
    return f"{PROTOCOLS[scheme.lower()]}://{container}{path.rstrip('/')}"


@contextmanager
def _reached(url: str, verb: str = "read") -> Iterator[tuple[Any, str]]:
    """The URL's file system and its path there. Whatever the store raises becomes a message."""
    scheme, container, account, path = _URL.findall(checked(url))[0]
    protocol = PROTOCOLS[scheme.lower()]
    settings = tuple(item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_")))
    try:
        with needs_lake(url):
            store = _store(protocol, account, os.getpid(), settings)
        yield store, container + path.rstrip("/")
    except InputError:
        raise
    except Exception as error:  # Each cloud's client has exceptions of its own.
        raise InputError(f"cannot {verb} {url}: {_cause(error, protocol, container)}") from None


@lru_cache(maxsize=8)
def _store(protocol: str, account: str, *_process_and_settings: object) -> Any:
    import fsspec

    # adlfs would prefer the connection string, and so read a container of the same name elsewhere.
    connected = re.search(r"AccountName=(\w+)", os.environ.get("AZURE_STORAGE_CONNECTION_STRING", ""))
    if account and connected and connected[1] != account:
        raise InputError(f"AZURE_STORAGE_CONNECTION_STRING is not for the account {account!r} in the URL")
    options = {"account_name": account} if account else {}
    store = fsspec.filesystem(protocol, skip_instance_cache=True, use_listings_cache=False, **options)
    # At exit, adlfs's finalizers can otherwise run after fsspec has stopped their loop, and print tracebacks.
    for reference in weakref.getweakrefs(store):
        if isinstance(reference.__callback__, weakref.finalize):
            atexit.register(reference.__callback__)
    return store


def _cause(error: BaseException, protocol: str, container: str) -> str:
    told = " ".join(f"{type(e).__name__} {e}" for e in (error, error.__cause__, error.__context__) if e)
    if re.search("NoSuchBucket|ContainerNotFound|(bucket|container) does not exist", told, re.IGNORECASE):
        return f"the {'bucket' if protocol == 's3' else 'container'} {container!r} does not exist"
    if isinstance(error, FileNotFoundError):
        return "it does not exist"
    if isinstance(error, PermissionError) or _REFUSED.search(told):
        return f"the credentials are missing, wrong or not allowed there; check {_CREDENTIALS[protocol]}"
    return _without_secrets(str(error).partition("\n")[0] or type(error).__name__)[:300]


def _without_secrets(text: str) -> str:
    text = re.sub(r"\?\S+", "", text)  # a signed URL's query
    for name, value in os.environ.items():
        if name.startswith(("AWS_", "AZURE_")) and _SECRET_NAME.search(name):
            pieces = (re.sub(r"^\w{1,30}=", "", piece) for piece in re.split("[;&]", value))
            for secret in (piece for piece in pieces if len(piece) >= _MIN_SECRET_LENGTH):
                text = text.replace(secret, "***").replace(unquote(secret), "***")
    return text


def listing(url: str) -> list[str] | None:
    """The paths of the files under a folder, relative to it, or None if the URL names a file."""
    with _reached(url) as (store, path):
        with suppress(OSError):  # One file may be readable where its folder may not be listed.
            if Path(path).suffix and (info := store.info(path))["type"] == "file" and info["size"]:
                return None
        found = store.find(path)
        if found == [path]:
            return None
        if not found:
            store.ls(path.partition("/")[0])  # An empty list may hide a refusal or a missing container.
            raise FileNotFoundError
        names = (name.removeprefix(f"{path}/") for name in found if name.startswith(f"{path}/"))
        return [name for name in names if name and not name.endswith("/")]


def exists(url: str) -> bool:
    with _reached(url) as (store, path):
        with suppress(FileNotFoundError):  # `store.exists` would take a refusal for a no.
            return bool(store.info(path))
        return False


@contextmanager
def opened(url: str) -> Iterator[IO[bytes]]:
    with _reached(url) as (store, path), store.open(path, block_size=BLOCK_BYTES) as file:
        yield file


def download(url: str, target: Path, spans: Sequence[tuple[int, int]] | None = None) -> None:
    """Copy a file, or only some spans of its bytes, each to its own place in a sparse `target`."""
    with _reached(url) as (store, path), target.open("wb") as file:
        writing = Lock()

        def copy(span: tuple[int, int]) -> None:
            data = store.cat_file(path, start=span[0], end=span[1])
            with writing:
                file.seek(span[0])
                file.write(data)

        requests = [
            (start, min(start + REQUEST_BYTES, end))
            for first, end in ([(0, store.size(path))] if spans is None else spans)
            for start in range(first, end, REQUEST_BYTES)
        ]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(copy, requests))


def mirror(url: str, names: Sequence[str], folder: Path) -> None:
    """Copy some of a folder's files to a local folder."""

    def copy(name: str) -> None:
        if ".." not in name.split("/"):
            target = folder / name.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            download(f"{url.rstrip('/')}/{name}", target)

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(copy, names))


def upload(source: Path, url: str) -> None:
    """Both clouds show an object only once it is whole."""
    with _reached(url, "write") as (store, path):
        if "/" not in path:
            raise InputError(f"cannot write {url}: give a file's name after the container")
        store.put_file(str(source), path)
