"""The scripts that run in Redis, with the names of `layout.py` written into them."""

import re
from functools import cache
from hashlib import sha1
from importlib.resources import files
from struct import calcsize

from offerpilot.ledger import events, layout

# Each script's flags and the files it is made of. Without flags, a full server refuses a script up
# front; upkeep and publishing must still run then, since they free memory or switch the bandit off.
SCRIPTS = {
    "commit": ("", "state", "accounts", "transfers", "offers", "postings", "snapshot", "commit"),
    "upkeep": ("allow-oom", "state", "accounts", "transfers", "upkeep"),
    "learned": ("allow-oom", "state", "accounts", "learned"),
    "status": ("no-writes", "state", "accounts", "snapshot", "status"),
    "erase": ("allow-oom", "state", "accounts", "transfers", "erase"),
    "install": ("allow-oom", "install"),
    "trial": ("allow-oom", "trial"),
    "migrate": ("allow-oom", "migrate"),
}
# A Lua variable of one of these names is an array with these fields.
RECORDS = {
    "account": layout.ACCOUNT_FIELDS + layout.NOTE_FIELDS,
    "bucket": layout.BUCKET_FIELDS,
    "leg": layout.LEG_FIELDS,
    "transfer": layout.Transfer._fields,
    "offer": layout.Offer._fields,
    "posting": layout.Posting._fields,
    "claim": layout.Claim._fields,
    "rules": layout.Rules._fields,
    "batch": layout.Batch._fields,
    "meta": layout.Meta._fields,
}
FORMS = {"HEADER": "<" + "d" * len(RECORDS["account"]), "BUCKET": "<" + "d" * len(RECORDS["bucket"])}
NAMES = {
    **{
        f"{record}.{name}": f"{record}[{place}]"
        for record, names in RECORDS.items()
        for place, name in enumerate(names, 1)
    },
    **{f"keys.{name}": f"KEYS[{place}]" for place, name in enumerate(events.Keys._fields, 1)},
    **{f"layout.{name}": str(value) for name, value in vars(layout).items() if type(value) is int},
    "layout.HEADER_FIELDS": str(len(RECORDS["account"])),
    **{f"layout.{name}": repr(form) for name, form in FORMS.items()},
    **{f"layout.{name}_BYTES": str(calcsize(form)) for name, form in FORMS.items()},
    "layout.EVENT_FORMAT": f"'{events.FORMAT}'",
}


@cache
def script(name: str) -> tuple[str, str]:
    """A script's source and its digest."""
    flags, *parts = SCRIPTS[name]
    texts = [files(__package__).joinpath(f"lua/{part}.lua").read_text("utf-8") for part in parts]
    body = re.sub(r"(?<![\w.])[a-z]+\.\w+", lambda found: NAMES.get(found[0], found[0]), "\n".join(texts))
    source = f"#!lua flags={flags}\n{body}" if flags else f"#!lua\n{body}"
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()
