"""The scripts that run in Redis, with the names of `layout.py` written into them."""

import re
from functools import cache
from hashlib import sha1
from importlib.resources import files
from struct import calcsize

from offerpilot.ledger import events, layout

# Without flags, a full server refuses a script up front. Any other must still run then, since upkeep
# frees memory and publishing can switch the bandit off.
FLAGS = {"commit": "", "status": " flags=no-writes"}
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
    body = re.sub(r"(?<![\w.])[a-z]+\.\w+", lambda found: NAMES.get(found[0], found[0]), _text(name))
    source = f"#!lua{FLAGS.get(name, ' flags=allow-oom')}\n{body}"
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()


def _text(name: str) -> str:
    """A file, with others in place of each line such as `--#include state accounts`."""
    text = files(__package__).joinpath(f"lua/{name}.lua").read_text("utf-8")
    return re.sub(r"--#include (.+)", lambda found: "".join(map(_text, found[1].split())), text)
