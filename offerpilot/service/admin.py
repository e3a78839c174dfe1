"""Change a running campaign. These go straight to Redis, so the key that check-in holds cannot do them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
from redis import Redis, RedisError, ResponseError
from redis.exceptions import OutOfMemoryError

from offerpilot.campaign import parse_campaign
from offerpilot.errors import InputError
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import Keys
from offerpilot.ledger.scripts import script
from offerpilot.reports.page import Page
from offerpilot.reports.result import Result
from offerpilot.service.changes import Change, check_successor, differences, price_jumps
from offerpilot.service.runtime.embedded_redis import default_data_dir, redis_at
from offerpilot.service.settings import FORMAT, Rollout, Settings

if TYPE_CHECKING:
    from offerpilot.models.model import Model

Folder = str | PathLike[str]
LEAST_VERSION = 7


@dataclass(frozen=True, repr=False)
class Deployment(Result):
    """What a campaign's replicas now serve, or would after a dry run, and what that changed."""

    settings: Settings
    changes: Sequence[Change] | None = None
    warnings: Sequence[str] = ()  # what `publish` refuses without `yes`
    dry_run: bool = False

    def to_dict(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "campaign": settings.campaign.name,
            "model": settings.models[-1],
            "earlier_models": list(settings.models[:-1]),
            "offers": list(settings.campaign.offer_ids),
            "rollout": settings.rollout.model_dump(),
            "changes": [change._asdict() for change in self.changes or ()],
            "warnings": list(self.warnings),
            "dry_run": self.dry_run,
        }

    def page(self) -> Page:
        headline, *notes = map(str.strip, str(self).splitlines())
        return Page("Deployment", headline, notes=notes)

    def __str__(self) -> str:
        settings = self.settings
        lines = [f"{settings.campaign.name}: model {settings.models[-1]}, rollout {settings.rollout}"]
        if self.changes is not None:
            lines += [f"  {change}" for change in self.changes] or ["  Nothing changes"]
        lines += [f"{'Needs --yes' if self.dry_run else 'Warning'}: {warning}" for warning in self.warnings]
        return "\n".join(lines + ["Nothing was published: this is a dry run"] * self.dry_run)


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
        return Deployment(_revise(client, keys, change)[1])


def publish(
    model_dir: Folder,
    *,
    redis: str | None = None,
    data_dir: Folder | None = None,
    new_features: bool = False,
    dry_run: bool = False,
    yes: bool = False,
    replacing: str | None = None,
) -> Deployment:
    """Make every replica serve this model and its campaign. The books, the rollout and open offers stay.

    Without `yes`, it refuses a price that more than doubles or halves, and an untrained model in place of a
    trained one. With `dry_run`, it only reports what would change, and what would need `yes`.
    With `replacing`, nothing changes unless that version is being served.
    """
    from offerpilot.models.bundle import load_model

    model = load_model(model_dir)
    if not redis and not data_dir and default_data_dir(model_dir).is_dir():
        data_dir = default_data_dir(model_dir)
    with _reach(redis, data_dir, model.campaign.name) as (client, keys):
        return _publish(
            client, keys, model, new_features=new_features, dry_run=dry_run, yes=yes, replacing=replacing
        )


def rollback(
    *,
    redis: str | None = None,
    data_dir: Folder | None = None,
    campaign: str | None = None,
    new_features: bool = False,
    replacing: str | None = None,
) -> Deployment:
    """Go back to the model before the last one published, with all that it had learned.

    With `replacing`, nothing changes unless that version is being served.
    """

    def change(stored: Settings) -> Settings:
        if replacing not in (None, stored.models[-1]):
            return stored
        if len(stored.models) < 2:
            raise InputError(f"model {stored.models[-1]} is the oldest one kept; there is none to go back to")
        if not (document := client.hget(keys.state, f"model:{stored.models[-2]}")):
            raise InputError(
                f"Redis lost model {stored.models[-2]} when it returned empty, so there is none to go "
                "back to; `offerpilot publish` that model's folder instead"
            )
        earlier = parse_campaign(orjson.loads(document)["campaign"])
        check_successor(stored.campaign, earlier, new_features)
        with suppress(OutOfMemoryError):  # a full Redis must not stop a rollback
            client.hset(keys.state, _seen(stored.models[-1]), "")
        return stored.serving(earlier, stored.models[:-1])

    client: Any
    with _reach(redis, data_dir, campaign) as (client, keys):
        before, after = _revise(client, keys, change)
    return Deployment(after, _changes(before, after))


def join(url: str, model: Model, *, alone: bool, start_at: str | float = "full") -> Deployment:
    """Start the campaign in Redis, or check that this replica agrees with the one there.

    The published model and the rollout stay, so that restarting a replica undoes nothing. Only a
    server that is `alone` on its own Redis takes up its model, if that has never been served and is safe.
    """
    first = Settings(campaign=model.campaign, models=(model.version,), rollout=Rollout(**_stage(start_at)))

    def agree(stored: Settings) -> Settings:
        if found := differences(stored.campaign, model.campaign):
            listed = "; ".join(change.mismatch for change in found)
            raise InputError(
                f"this model's campaign differs from the one in Redis: {listed}. "
                "Serve the published model, `offerpilot publish` this one, or rename the campaign"
            )
        if stored.format == FORMAT:
            return stored
        from offerpilot.service.precompile import compile_everything  # slow to import

        # Migrating stops the old replicas, so this one must be ready to take over first.
        compile_everything(model)
        return stored.revised()

    with _reach(url, None, model.campaign.name) as (client, keys):
        _check_server(client, keys)
        _install(client, keys, first.revised(), "", model)
        _, settings = _revise(client, keys, agree)
        if (
            alone
            and model.version not in settings.models
            and not client.hexists(keys.state, _seen(model.version))
        ):
            if not (warnings := _warnings(client, keys, settings, model)):
                return _publish(client, keys, model)
            return Deployment(settings, warnings=[f"model {model.version} was not taken up: {warnings[0]}"])
        return Deployment(settings)


def _publish(
    client: Any,
    keys: Keys,
    model: Model,
    *,
    new_features: bool = False,
    dry_run: bool = False,
    yes: bool = False,
    replacing: str | None = None,
) -> Deployment:
    outcome: Deployment

    def change(stored: Settings) -> Settings:
        nonlocal outcome
        if model.version == stored.models[-1] or replacing not in (None, stored.models[-1]):
            outcome = Deployment(stored, [], dry_run=dry_run)
            return stored
        check_successor(stored.campaign, model.campaign, new_features)
        earlier = (version for version in stored.models if version != model.version)
        settings = stored.serving(model.campaign, (*earlier, model.version))
        outcome = Deployment(
            settings, _changes(stored, settings), _warnings(client, keys, stored, model), dry_run
        )
        if outcome.warnings and not yes and not dry_run:
            listed = "".join(f"\n  {change}" for change in outcome.changes or ())
            raise InputError(
                f"not published, because {'; '.join(outcome.warnings)}. If you mean it, add --yes. "
                f"It would change:{listed}"
            )
        return stored if dry_run else settings

    before, after = _revise(client, keys, change, model)
    if after is not before:
        with suppress(OutOfMemoryError):
            client.hset(keys.state, mapping=dict.fromkeys(map(_seen, after.models), ""))
    return outcome


def _seen(version: str) -> str:
    """The field that tells a lone server that it must not take up this model again."""
    return f"started:{version}"


def _changes(before: Settings, after: Settings) -> list[Change]:
    return [
        Change("model", before.models[-1], after.models[-1]),
        *differences(before.campaign, after.campaign),
    ]


def _warnings(client: Any, keys: Keys, stored: Settings, model: Model) -> list[str]:
    from offerpilot.models.bundle import parse_model

    warnings = price_jumps(stored, model.campaign)
    live = model.trained_on == 0 and client.hget(keys.state, f"model:{stored.models[-1]}")
    if live and parse_model(live).trained_on != 0:
        warnings.append("it is untrained, and would replace a trained model")
    return warnings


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


def _check_server(client: Any, keys: Keys) -> None:
    info = {"redis_version": LEAST_VERSION, "maxmemory_policy": "noeviction"}
    with suppress(ResponseError):  # some plans refuse INFO, or leave parts out
        info |= client.info()
    if int(str(info["redis_version"]).split(".")[0]) < LEAST_VERSION:
        raise InputError(
            f"Redis is version {info['redis_version']}; version {LEAST_VERSION} or later is needed"
        )
    if info["maxmemory_policy"] != "noeviction":
        raise InputError(
            f"Redis has maxmemory-policy {info['maxmemory_policy']}, which may drop the books; set noeviction"
        )
    client.eval(script("trial")[0], len(keys), *keys)


def _revise(
    client: Any, keys: Keys, change: Callable[[Settings], Settings], model: Model | None = None
) -> tuple[Settings, Settings]:
    """Apply `change` to the stored settings, again if someone else changed them. Returns before and after.

    State of an earlier format is migrated only for a real change, since that stops the earlier release.
    """
    while True:
        if not (found := client.hget(keys.state, "settings")):
            raise InputError("Redis does not hold this campaign; start `offerpilot serve` on it first")
        stored = Settings.parse(found)
        settings = change(stored)
        if settings is not stored and stored.format < FORMAT:
            from offerpilot.service.migration import migrate  # slow to import

            migrate(client, keys, stored)
        elif settings is stored or _install(client, keys, settings, stored.revision, model):
            return stored, settings


def _install(client: Redis, keys: Keys, settings: Settings, replacing: str, model: Model | None) -> bool:
    arguments = settings.installation(replacing, model)
    return bool(client.eval(script("install")[0], len(keys), *keys, *arguments))
