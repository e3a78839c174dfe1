"""The saved model: one versioned JSON document, so that it is replaced atomically and runs no code.

Every stored key is spelt out here, so renaming a Python field changes no file.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from os import PathLike
from typing import Any

import numpy as np
import orjson

from offerpilot.campaign import Campaign, Features
from offerpilot.errors import InputError
from offerpilot.files import atomic_write, exists, inside, read_bytes
from offerpilot.models.calibration import Calibration
from offerpilot.models.covariates import COVARIATE
from offerpilot.models.design import PriceScale
from offerpilot.models.encoding import Encoder
from offerpilot.models.gaussian import Gaussian
from offerpilot.models.layer import Posterior
from offerpilot.models.model import Model
from offerpilot.models.trees import Trees

FORMAT = 2
FILE_NAME = "model.json"
VERSION_DIGITS = 12
# Stored keys, in the order of the fields that they fill.
GAUSSIAN_KEYS = ("mean", "covariance", "drift", "ceiling", "odds", "travel", "chance")
COVARIATE_KEYS = ("column", "level", "median", "spread", "mean", "sd")
PRICE_SCALE_KEYS = ("middle", "half_range", "reference")


def dump_model(model: Model) -> bytes:
    columns = (model.covariates[name] for name in COVARIATE.names or ())
    return _dump(
        {
            "campaign": model.campaign.model_dump(mode="json"),
            "encoder": {
                "features": model.encoder.features.model_dump(mode="json"),
                "levels": model.encoder.levels,
                "terms": model.encoder.terms,
            },
            "purchase": {"text": model.purchase.text, "constant": model.purchase.constant},
            "calibration": {"scores": model.calibration.scores, "logits": model.calibration.logits},
            "quantity": {"text": model.quantity.text, "constant": model.quantity.constant},
            "ratios": model.ratios,
            "traits": dict(zip(COVARIATE_KEYS, columns, strict=True)),
            "centre": model.centre,
            "price_scale": dict(zip(PRICE_SCALE_KEYS, model.price_scale, strict=True)),
            "beliefs": _posterior_document(model.posterior),
            "example": model.example,
            "trained_on": model.trained_on,
            "trained_until": model.trained_until,
            "version": model.version,
        }
    )


def parse_model(data: bytes | str) -> Model:
    stored = _parse(data)
    campaign = Campaign.model_validate(stored["campaign"])
    if stored["format"] == 1:
        stored = _from_format_1(stored, campaign)
    encoder, calibration = stored["encoder"], stored["calibration"]
    columns = (_array(stored["traits"][key]) for key in COVARIATE_KEYS)
    return Model(
        campaign,
        Encoder(Features.model_validate(encoder["features"]), encoder["levels"], tuple(encoder["terms"])),
        Trees(stored["purchase"]["text"], stored["purchase"]["constant"]),
        Calibration(_array(calibration["scores"]), _array(calibration["logits"])),
        Trees(stored["quantity"]["text"], stored["quantity"]["constant"]),
        _array(stored["ratios"]),
        np.array(list(zip(*columns, strict=True)), COVARIATE),
        _array(stored["centre"]),
        PriceScale(*(stored["price_scale"][key] for key in PRICE_SCALE_KEYS)),
        _posterior(stored["beliefs"]),
        stored["example"],
        stored["trained_on"],
        stored["trained_until"],
        stored["version"],
    )


def dump_posterior(posterior: Posterior) -> bytes:
    """It is stored at each round of learning, so its numbers go as their bytes, in half the space."""

    def array(values: np.ndarray) -> dict[str, Any]:
        return {"shape": values.shape, "doubles": b64encode(values.astype("<f8").tobytes()).decode()}

    return _dump(_posterior_document(posterior), array)


def parse_posterior(data: bytes | str) -> Posterior:
    return _posterior(_parse(data))


def _from_format_1(stored: dict[str, Any], campaign: Campaign) -> dict[str, Any]:
    """Format 1 measured depth between the campaign's own prices, and did not count its history."""
    default = campaign.price_list.default
    shares = default.price[0] / default.list_price[0]
    scale = (
        (shares.max() + shares.min()) / 2,
        np.ptp(shares) / 2 or 1.0,
        default.list_price[0] / campaign.scale,
    )
    purchase = stored["beliefs"]["purchase"]
    untouched = np.array_equal(_array(purchase["covariance"]).diagonal(), _array(purchase["ceiling"]))
    return stored | {
        "encoder": stored["encoder"] | {"terms": []},
        "price_scale": dict(zip(PRICE_SCALE_KEYS, map(float, scale), strict=True)),
        "trained_on": 0 if untouched else None,
        "trained_until": None,
    }


def _posterior_document(posterior: Posterior) -> dict[str, Any]:
    return {
        "purchase": dict(zip(GAUSSIAN_KEYS, posterior.purchase, strict=True)),
        "quantity": dict(zip(GAUSSIAN_KEYS, posterior.quantity, strict=True)),
        "dispersion": posterior.dispersion,
        "demand": posterior.demand,
        "sessions": posterior.sessions,
    }


def _posterior(stored: dict[str, Any]) -> Posterior:
    purchase, quantity = (
        Gaussian(*(_array(stored[stage][key]) for key in GAUSSIAN_KEYS)) for stage in ("purchase", "quantity")
    )
    return Posterior(purchase, quantity, stored["dispersion"], stored["demand"], stored["sessions"])


def _readable(values: np.ndarray) -> dict[str, Any]:
    plain = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
    return {"type": values.dtype.name, "values": orjson.Fragment(plain)}


def _dump(document: dict[str, Any], array: Callable[[np.ndarray], dict[str, Any]] = _readable) -> bytes:
    return orjson.dumps({"format": FORMAT, **document}, array)


def _parse(data: bytes | str) -> dict[str, Any]:
    document = orjson.loads(data)
    if document["format"] > FORMAT:
        raise InputError(f"it has format {document['format']}, and this release reads up to format {FORMAT}")
    return document


def _array(stored: dict[str, Any]) -> np.ndarray:
    if "doubles" in stored:
        return np.frombuffer(b64decode(stored["doubles"]), "<f8").reshape(stored["shape"])
    return np.array(stored["values"], stored["type"])


def _digest(data: bytes) -> str:
    """Of the document as stored, less its version, so it also holds for what an earlier release wrote."""
    return sha256(orjson.dumps(orjson.loads(data) | {"version": ""})).hexdigest()[:VERSION_DIGITS]


def fingerprint(model: Model) -> str:
    return _digest(dump_model(model))


def save_model(model: Model, folder: str | PathLike[str]) -> None:
    with atomic_write(inside(folder, FILE_NAME)) as temporary:
        temporary.write_bytes(dump_model(replace(model, version=fingerprint(model))))


def load_model(folder: str | PathLike[str]) -> Model:
    """Open the bundle that `train` wrote to this folder."""
    path = inside(folder, FILE_NAME)
    if not exists(path):
        raise InputError(
            f"{folder} holds no {FILE_NAME}; make one with: offerpilot train CAMPAIGN LOG --out DIR"
        )
    try:
        data = read_bytes(path)
        model = parse_model(data)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot open the model {path}: {error}") from None
    if _digest(data) != model.version:
        raise InputError(f"the model {path} was changed or damaged after training; train it again")
    return model
