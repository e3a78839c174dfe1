"""What all replicas of a campaign must agree on: its terms, its model and its rollout."""

import secrets
from collections import Counter
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import orjson
from pydantic import BaseModel, ConfigDict

from offerpilot.campaign import Campaign
from offerpilot.errors import InputError
from offerpilot.ledger import events
from offerpilot.ledger.layout import Meta, Rules, pack
from offerpilot.policy.opening import opening_window

if TYPE_CHECKING:
    from offerpilot.models.model import Model

FORMAT = 2  # of everything that the service keeps in Redis but the events
MODELS_KEPT = 5


class Terms(NamedTuple):
    """What an offer promises the customer."""

    discount: float | None
    price: float


class Rollout(BaseModel):
    model_config = ConfigDict(frozen=True)

    share: float = 1.0
    holdout: float = 0.0
    shadow: bool = False

    @cached_property
    def bandit_share(self) -> float:
        return min(self.share, 1 - self.holdout)

    def arm(self, campaign_name: str, unit: str) -> events.Arm:
        """A member or a stock has a fixed place on [0, 1). The bandit and the holdout grow from its ends."""
        if self.bandit_share == 1:
            return "bandit"
        digest = blake2b(f"{campaign_name}\0{unit}".encode(), digest_size=6).digest()
        place = int.from_bytes(digest) / 2**48
        if place < self.bandit_share:
            return "bandit"
        return "holdout" if place >= 1 - self.holdout else "shadow" if self.shadow else "control"

    def __str__(self) -> str:
        stage = (
            "shadow" if self.shadow else f"{self.bandit_share * 100:g}% of members" if self.share else "off"
        )
        return stage + (f", {self.holdout * 100:g}% held out" if self.holdout else "")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    revision: str = ""  # random, so that a failover cannot give two settings the same one
    campaign: Campaign
    models: tuple[str, ...]  # versions; the last is being served
    rollout: Rollout = Rollout()
    retired: dict[str, Terms] = {}

    @classmethod
    def parse(cls, stored: bytes) -> Self:
        fields = orjson.loads(stored)
        if fields["format"] > FORMAT:
            raise InputError(
                f"Redis holds state format {fields['format']}; this release reads up to {FORMAT}"
            )
        return cls.model_validate(fields)

    @cached_property
    def offers(self) -> dict[str, Terms]:
        """The terms of every offer that an outcome may name."""
        terms = map(Terms, self.campaign.discounts, self.campaign.prices, strict=True)
        return self.retired | dict(zip(self.campaign.offer_ids, terms, strict=True))

    def revised(self, **changes: Any) -> Settings:
        return Settings.model_validate(dict(self) | changes | {"revision": secrets.token_hex(8)})

    def serving(self, campaign: Campaign, models: tuple[str, ...]) -> Settings:
        retired = {key: terms for key, terms in self.offers.items() if key not in campaign.offer_ids}
        return self.revised(campaign=campaign, models=models[-MODELS_KEPT:], retired=retired)

    def installation(self, replacing: str, model: Model | None) -> tuple[Any, ...]:
        """The arguments of install.lua. `model` may be left out if Redis has it."""
        documents = [b"", b""]
        if model:
            from offerpilot.models import bundle  # slow to import, and the kill switch needs no model

            documents = [bundle.dump_model(model), bundle.dump_posterior(model.posterior)]
        labels = [*self.campaign.offer_ids, ""]
        window = [labels[index] for index in opening_window(self.campaign)]
        opening = pack([self.models, Meta(places=dict(Counter(window))), window])
        return replacing, self.revision, self.model_dump_json(), pack(self.rules), opening, *documents

    @property
    def rules(self) -> Rules:
        campaign, serving = self.campaign, self.campaign.serving
        return Rules(
            campaign.scale,
            campaign.constraints.window,
            campaign.min_count,
            serving.grace_seconds,
            serving.retention_seconds,
            serving.refund_seconds,
            -1 if serving.drop_events_seconds is None else serving.drop_events_seconds,
        )
