"""Change a running campaign. These go straight to Redis, so the key that check-in holds cannot do them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
from redis import Redis, RedisError, ResponseError

from offerpilot.campaign import Campaign, Features, parse_campaign
from offerpilot.errors import InputError
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import Keys
from offerpilot.ledger.scripts import script
from offerpilot.service.runtime.embedded_redis import default_data_dir, redis_at
from offerpilot.service.settings import FORMAT, Rollout, Settings

if TYPE_CHECKING:
    from offerpilot.models.model import Model

Folder = str | PathLike[str]
# The books are kept in these terms, so a campaign with other values is another campaign.
FIXED = ("pricing.floor", "pricing.floor_share", "constraints.window", "constraints.per", "money unit")


@dataclass(frozen=True)
class Deployment:
    """What a campaign's replicas now serve."""

    settings: Settings

    def to_dict(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "campaign": settings.campaign.name,
            "model": settings.models[-1],
            "earlier_models": list(settings.models[:-1]),
            "offers": list(settings.campaign.offer_ids),
            "rollout": settings.rollout.model_dump(),
        }

    def __str__(self) -> str:
        settings = self.settings
        return f"{settings.campaign.name}: model {settings.models[-1]}, rollout {settings.rollout}"


def rollout(
    stage: str | float | None = None,
    *,
    holdout: str | float | None = None,
    redis: str | None = None,
    data_dir: Folder | None = None,
    campaign: str | None = None,
) -> Deployment:
    """Set the stage ("off", "shadow", a share such as "10%" or 0.1, or "full"), the holdout, or neither."""
    changes: dict[str, Any] = {} if holdout is None else {"holdout": _share(holdout)}
    if stage is not None:
        changes |= _stage(stage)

    def change(stored: Settings) -> Settings:
        return stored.revised(rollout=Rollout(**dict(stored.rollout) | changes)) if changes else stored

    with _reach(redis, data_dir, campaign) as (client, keys):
        return _revise(client, keys, change)


def publish(
    model_dir: Folder, *, redis: str | None = None, data_dir: Folder | None = None, new_features: bool = False
) -> Deployment:
    """Make every replica serve this model and its campaign. The books, the rollout and open offers stay."""
    from offerpilot.models.bundle import load_model

    model = load_model(model_dir)
    if not redis and not data_dir and default_data_dir(model_dir).is_dir():
        data_dir = default_data_dir(model_dir)
    with _reach(redis, data_dir, model.campaign.name) as (client, keys):
        return _revise(client, keys, lambda stored: _with_model(stored, model, new_features), model)


def rollback(
    *,
    redis: str | None = None,
    data_dir: Folder | None = None,
    campaign: str | None = None,
    new_features: bool = False,
) -> Deployment:
    """Go back to the model before the last one published, with all that it had learned."""

    def change(stored: Settings) -> Settings:
        if len(stored.models) < 2:
            raise InputError(f"model {stored.models[-1]} is the oldest one kept; there is none to go back to")
        earlier = parse_campaign(
            orjson.loads(client.hget(keys.state, f"model:{stored.models[-2]}"))["campaign"]
        )
        _check_successor(stored.campaign, earlier, new_features)
        return stored.serving(earlier, stored.models[:-1])

    client: Any
    with _reach(redis, data_dir, campaign) as (client, keys):
        return _revise(client, keys, change)


def join(url: str, model: "Model", *, alone: bool, start_at: str | float = "full") -> Deployment:
    """Start the campaign in Redis, or check that this replica agrees with the one there.

    The published model and the rollout stay, so that restarting a replica undoes nothing. Only a
    server that is `alone` on its own Redis takes up a model that it is started with for the first time.
    """
    first = Settings(campaign=model.campaign, models=(model.version,), rollout=Rollout(**_stage(start_at)))
    with _reach(url, None, model.campaign.name) as (client, keys):
        _check_server(client)
        _install(client, keys, first.revised(), "", model)
        deployment = _revise(client, keys, lambda stored: stored)
        if found := differences(deployment.settings.campaign, model.campaign):
            raise InputError(
                f"this model's campaign differs from the one in Redis: {'; '.join(found.values())}. "
                "Serve the published model, `offerpilot publish` this one, or rename the campaign"
            )
        if alone and client.hsetnx(keys.state, f"started:{model.version}", ""):
            return _revise(client, keys, lambda stored: _with_model(stored, model, False), model)
        return deployment


def differences(stored: Campaign, given: Campaign) -> dict[str, str]:
    """Each setting that differs, and how. The [log] section does not bear on serving."""
    old, new = _flat(stored), _flat(given)
    return {
        key: f"{key} is {new.get(key, 'absent')} here and {old.get(key, 'absent')} there"
        for key in old | new
        if old.get(key) != new.get(key)
    }


def _flat(campaign: Campaign) -> dict[str, Any]:
    sections = campaign.model_dump(mode="json", include={"pricing", "constraints", "serving"})
    flat = {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}
    flat |= {f"budget.{key}": value for key, value in campaign.budget or ()}
    for offer, price in zip(campaign.offers, campaign.prices, strict=True):
        flat[f"the price of {offer.id}"] = price
        if offer.max_quantity:
            flat[f"the max_quantity of {offer.id}"] = offer.max_quantity
    return (
        flat
        | {f"feature {name}": kind for name, kind in _kinds(campaign.features).items()}
        | {"money unit": 1 / campaign.scale}
    )


def _kinds(features: Features) -> dict[str, str]:
    return dict.fromkeys(features.numeric, "numeric") | dict.fromkeys(features.categorical, "categorical")


def _with_model(stored: Settings, model: "Model", new_features: bool) -> Settings:
    if model.version == stored.models[-1]:
        return stored
    _check_successor(stored.campaign, model.campaign, new_features)
    earlier = (version for version in stored.models if version != model.version)
    return stored.serving(model.campaign, (*earlier, model.version))


def _check_successor(stored: Campaign, given: Campaign, new_features: bool) -> None:
    found = differences(stored, given)
    if fixed := [found[key] for key in FIXED if key in found]:
        raise InputError(f"the books in Redis were kept on other terms: {fixed[0]}. Rename the campaign")
    added = dict(_kinds(given.features).items() - _kinds(stored.features).items())
    if added and not new_features:
        raise InputError(
            f"that model also needs {', '.join(sorted(added))}, and a request that lacks one would fail. "
            "Once check-in sends them, add --new-features"
        )


def _stage(stage: str | float) -> dict[str, Any]:
    named = {"off": 0.0, "shadow": 0.0, "full": 1.0}
    return {"share": _share(named.get(str(stage), stage)), "shadow": stage == "shadow"}


def _share(value: str | float) -> float:
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise InputError(
            f"{text!r} is not a share such as 10% or 0.1; a stage may also be off, shadow or full"
        )
    return share


@contextmanager
def _reach(url: str | None, data_dir: Folder | None, name: str | None) -> Iterator[tuple[Redis, Keys]]:
    if not url and not data_dir:
        raise InputError(
            "say where the books are: give --redis URL, or a lone server's --data-dir, such as model/state"
        )
    if data_dir and not Path(data_dir, "redis").is_dir():
        raise InputError(
            f"{data_dir} holds no campaign; it is the folder that `offerpilot serve` names at start"
        )
    try:
        with redis_at(url, data_dir, share=True) as found:
            name = name or _only_campaign(found)
            with connect(found, name) as client:
                yield client, Keys.of(name)
    except RedisError as error:
        raise InputError(f"cannot use Redis: {error}") from None


def _only_campaign(url: str) -> str:
    if "+cluster://" in url:
        raise InputError("on a cluster, name the campaign with --campaign")
    client: Any
    with connect(url, "") as client:
        stored = [client.hget(key, "settings") for key in client.scan_iter("offerpilot:{*}:state", 10_000)]
    names = sorted(Settings.parse(settings).campaign.name for settings in stored)
    if len(names) != 1:
        raise InputError(f"Redis holds {', '.join(names) or 'no campaign'}; name one with --campaign")
    return names[0]


def _check_server(client: Any) -> None:
    try:
        info = client.info()
    except ResponseError:  # some plans refuse INFO
        return
    if int(str(info["redis_version"]).split(".")[0]) < 7:
        raise InputError(f"Redis is version {info['redis_version']}; version 7 or later is needed")
    if info["maxmemory_policy"] != "noeviction":
        raise InputError(
            f"Redis has maxmemory-policy {info['maxmemory_policy']}, which may drop the books; set noeviction"
        )


def _revise(
    client: Any, keys: Keys, change: Callable[[Settings], Settings], model: "Model | None" = None
) -> Deployment:
    """Apply `change` to the stored settings, again if someone else changed them meanwhile."""
    while True:
        if not (found := client.hget(keys.state, "settings")):
            raise InputError("Redis does not hold this campaign; start `offerpilot serve` on it first")
        stored = Settings.parse(found)
        if stored.format < FORMAT:
            from offerpilot.service.migration import migrate  # slow to import

            migrate(client, keys, stored)
            continue
        settings = change(stored)
        if settings is stored or _install(client, keys, settings, stored.revision, model):
            return Deployment(settings)


def _install(client: Redis, keys: Keys, settings: Settings, replacing: str, model: "Model | None") -> bool:
    arguments = settings.installation(replacing, model)
    return bool(client.eval(script("install")[0], len(keys), *keys, *arguments))
