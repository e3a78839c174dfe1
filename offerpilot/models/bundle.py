"""The saved model: one versioned JSON document, so that it is replaced atomically and runs no code."""

from dataclasses import fields, is_dataclass, replace
from hashlib import sha256
from os import PathLike
from typing import Any, TypeVar

import numpy as np
import orjson
from pydantic import BaseModel

from offerpilot.errors import InputError
from offerpilot.files import atomic_write, exists, inside, read_bytes
from offerpilot.models.model import Model

FORMAT = 1
FILE_NAME = "model.json"
Stored = TypeVar("Stored")


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, np.ndarray):
        return {"type": value.dtype.name, "values": value.tolist()}
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _revive(kind: Any, value: Any) -> Any:
    if kind is np.ndarray:
        return np.array(value["values"], value["type"])
    if is_dataclass(kind) and isinstance(kind, type):
        return kind(**{field.name: _revive(field.type, value[field.name]) for field in fields(kind)})
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind.model_validate(value)
    return value


def dumps(state: Any) -> bytes:
    """A model, its beliefs, or any other dataclass of numbers, text and arrays, as versioned JSON."""
    return orjson.dumps({"format": FORMAT, **_plain(state)}, _plain, orjson.OPT_PASSTHROUGH_DATACLASS)


def loads(kind: type[Stored], data: bytes | str) -> Stored:
    document = orjson.loads(data)
    if document["format"] != FORMAT:
        raise InputError(f"it has format {document['format']}, and this release reads format {FORMAT}")
    return _revive(kind, document)


def fingerprint(model: Model) -> str:
    return sha256(dumps(replace(model, version=""))).hexdigest()[:12]


def save_model(model: Model, folder: str | PathLike[str]) -> None:
    with atomic_write(inside(folder, FILE_NAME)) as temporary:
        temporary.write_bytes(dumps(model))


def load_model(folder: str | PathLike[str]) -> Model:
    """Open the bundle that `train` wrote to this folder."""
    path = inside(folder, FILE_NAME)
    if not exists(path):
        raise InputError(
            f"{folder} holds no {FILE_NAME}; make one with: offerpilot train CAMPAIGN LOG --out DIR"
        )
    try:
        data = read_bytes(path)
        model = loads(Model, data)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot open the model {path}: {error}") from None
    # The digest is of the document as stored, so it also holds for bundles that an earlier release wrote.
    if sha256(orjson.dumps(orjson.loads(data) | {"version": ""})).hexdigest()[:12] != model.version:
        raise InputError(f"the model {path} was changed or damaged after training; train it again")
    return model
