"""The scripts that run in Redis."""

from functools import cache
from hashlib import sha1
from importlib.resources import files

# Each script's flags and the files it is made of. Without flags, a full server refuses a script up
# front; upkeep and publishing must still run then, since they free memory or switch the bandit off.
SCRIPTS = {
    "commit": ("", "books", "sessions", "decisions", "outcomes", "commit"),
    "upkeep": ("allow-oom", "books", "sessions", "upkeep"),
    "learned": ("allow-oom", "books", "learned"),
    "status": ("no-writes", "books", "status"),
    "install": ("allow-oom", "install"),
}


@cache
def script(name: str) -> tuple[str, str]:
    """A script's source and its digest."""
    flags, *parts = SCRIPTS[name]
    texts = [files(__package__).joinpath(f"lua/{part}.lua").read_text("utf-8") for part in parts]
    source = "\n".join([f"#!lua flags={flags}" if flags else "#!lua", *texts])
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()
