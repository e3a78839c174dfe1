"""What one worker is serving. It follows the settings, the model and the outlook in Redis."""

import asyncio
import logging
from collections.abc import Sequence

from offerpilot.ledger.connection import connect
from offerpilot.ledger.layout import Offer, Posting
from offerpilot.ledger.redis import RedisLedger, Verdict
from offerpilot.ledger.store import CampaignLost, StorageError, Store
from offerpilot.models.bundle import VERSION_DIGITS, parse_model
from offerpilot.policy.outlook import Outlook
from offerpilot.policy.policy import Policy
from offerpilot.service.decisions import Decider
from offerpilot.service.settings import FORMAT, Settings

log = logging.getLogger("offerpilot")


class Serving:
    settings: Settings
    policy: Policy
    decider: Decider

    def __init__(self, store: Store) -> None:
        self.store, self.ledger = store, RedisLedger(store)
        self._following = asyncio.Lock()  # commits that overlap both hear of a change
        self.repriced: set[str] = set()  # offers whose terms have changed while this worker ran

    async def open(self, deadline: float) -> None:
        """Load the campaign and its books, and try a real commit."""
        await self._follow(deadline)
        await self.commit(deadline=deadline)

    async def commit(
        self, offers: Sequence[Offer] = (), postings: Sequence[Posting] = (), *, deadline: float
    ) -> list[Verdict]:
        ledger, decider = self.ledger, self.decider
        named, decider.named = list(decider.named), set()
        gauge, decider.writer.penalty = decider.writer.penalty, -1.0
        try:
            verdicts = await ledger.commit(
                offers, postings, revision=self.settings.revision, named=named, gauge=gauge, deadline=deadline
            )
        except CampaignLost:
            await self._restore(deadline)
            raise
        if ledger.revision != self.settings.revision:
            async with self._following:
                if ledger.revision != self.settings.revision:
                    await self._follow(deadline)
            await self.commit(deadline=deadline)
        elif not ledger.in_step:
            await self.commit(deadline=deadline)
        if ledger.outlook and ledger.outlook.startswith(self.policy.model.version.encode()):
            self.policy.follow(Outlook.unpack(ledger.outlook[VERSION_DIGITS:]))
        ledger.outlook = None
        return verdicts

    async def _follow(self, deadline: float) -> None:
        """Take up the settings in Redis, and the model that they name."""
        state, before = self.store.keys.state, getattr(self, "settings", None)
        if not (stored := await self.store.call("HGET", state, "settings", deadline=deadline)):
            raise StorageError("Redis does not hold this campaign")
        settings = Settings.parse(stored)
        if not before or before.models[-1] != settings.models[-1]:
            if not (
                stored := await self.store.call(
                    "HGET", state, f"model:{settings.models[-1]}", deadline=deadline
                )
            ):
                raise StorageError("the model was withdrawn while it was being loaded")
            self.policy = Policy(parse_model(stored))
            if before:
                log.info("Now serving model %s, in place of %s", settings.models[-1], before.models[-1])
                self.repriced |= {key for key, _ in settings.offers.items() - before.offers.items()}
        if before and before.rollout != settings.rollout:
            log.info("The rollout is now %s, and was %s", settings.rollout, before.rollout)
        self.settings, self.decider = settings, Decider(settings, self.policy, self.ledger.replica)
        self.ledger.use_labels(settings.campaign.offer_ids, settings.campaign.constraints.window)

    async def _restore(self, deadline: float) -> None:
        """Redis has lost the campaign, or a replica of an earlier release has opened it afresh."""
        if await self.store.run(
            "install", *self.settings.installation("", self.policy.model), deadline=deadline
        ):
            log.warning(
                "Redis returned empty: the model and the rollout are restored, and the books were reset"
            )
            return
        stored = await self.store.call("HGET", self.store.keys.state, "settings", deadline=deadline)
        if stored and (settings := Settings.parse(stored)).format < FORMAT:
            await asyncio.to_thread(self._migrate, settings)

    def _migrate(self, settings: Settings) -> None:
        from offerpilot.service.migration import migrate

        with connect(self.store.url, self.store.campaign_name) as client:
            migrate(client, self.store.keys, settings)
