"""One seed of one world: its customers, the model trained on its history, and the yardstick."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.logs import read_log
from offerpilot.models.fitting import fit
from offerpilot.models.model import Model
from offerpilot.models.training import no_history
from offerpilot.policy.audit import audit
from offerpilot.policy.playback import Playback, play
from offerpilot.policy.records import NO_OFFER
from offerpilot.policy.runs import Run
from offerpilot.policy.traffic import Traffic
from offerpilot.simulation.arrivals import check_ins
from offerpilot.simulation.oracle import oracle
from offerpilot.simulation.programme import best_offers
from offerpilot.simulation.world import Population, World


@dataclass(frozen=True)
class Audit:
    """A run judged from the offers shown and the truth alone. Money is per session, less unit costs."""

    revenue: float  # as the truth expects of these offers, so without their luck; with stock, as realised
    realised_revenue: float  # net of refunds
    ppp: float | None
    lowest_slack: float  # of the campaign or any segment, with the reserve; P1 holds if it is not negative
    breached: float  # share of windows with realised PPP under the floor; of the worst scope, with segments
    expected_breached: float
    shares: list[float]
    warm_up: int  # the session from which every window gave every offer its share
    refused: float = 0.0  # share of sales that /accept turned down
    dearer: float = 0.0  # share of members with an open offer who were shown a higher price
    budget_spent: float | None = None
    load_factor: float | None = None  # share of the stock that was sold


@dataclass(frozen=True)
class Trial:
    world: World
    seed: int
    population: Population
    traffic: Traffic

    @classmethod
    def of(
        cls, world: World, seed: int, sessions: int, *, rate: float | None = None, delay: int = 0
    ) -> Trial:
        """At `rate` sessions a second, or else with every outcome `delay` sessions late."""
        if rate:
            return cls(world, seed, *check_ins(world, seed, sessions, rate))
        return cls(world, seed, world.live(seed, sessions), Traffic.delayed(sessions, delay))

    @cached_property
    def model(self) -> Model:
        """The policy never sees the truth, only a history drawn from it."""
        campaign = self.world.campaign
        past = read_log(campaign, self.world.past(self.seed)) if self.world.history else no_history(campaign)
        return fit(campaign, past)

    @cached_property
    def rows(self) -> np.ndarray:
        columns = self.world.campaign.log.model_copy(
            update={"session": None, "time": None, "propensity": None}
        )
        table = self.population.table(np.zeros(len(self.population), int))
        return self.model.encoder.from_log(read_log(self.world.campaign.changed(log=columns), table))

    @cached_property
    def oracle(self) -> float:
        population = self.population
        if not population.stocks:
            return oracle(population, float(self.traffic.time[-1]), np.isinf(self.traffic.refund_at).mean())
        return self.judge(self.run_of(best_offers(self.world, population))).revenue

    def play(self, campaign: Campaign | None = None) -> Playback:
        """Serve the customers, under the world's campaign or one with the same offers."""
        model = replace(self.model, campaign=campaign or self.world.campaign)
        population = replace(self.population, campaign=model.campaign) if campaign else self.population
        return play(
            model,
            self.rows,
            population.candidates,
            population.quantities,
            self.traffic,
            segments=population.segments,
            stocks=population.stocks,
            seed=self.seed,
        )

    def run_of(self, offers: np.ndarray) -> Run:
        """The run of a policy that shows these offers, and sells out in the order of decision."""
        terms, traffic, (sold, left) = self.population.candidates, self.traffic, self.population.sales(offers)
        price = np.where(offers == NO_OFFER, 0, terms.price[np.arange(len(offers)), offers])
        return Run(
            traffic.time,
            np.where(left > 0, offers, NO_OFFER),
            price,
            terms.list_price,
            terms.floor,
            terms.cost,
            left,
            np.zeros(len(offers)),
            sold,
            sold * (traffic.refund_at == np.inf),
            traffic.purchase_at,
            self.population.segments,
        )

    def judge(self, played: Playback | Run, campaign: Campaign | None = None) -> Audit:
        run, campaign = played if isinstance(played, Run) else played.run, campaign or self.world.campaign
        population, found = self.population, audit(campaign, run)
        margin = (run.price - run.cost) * run.offered / campaign.scale / len(population)
        stocks = population.stocks
        units = run.sold if stocks else population.units[np.arange(len(population)), run.offer]
        served = {}
        if isinstance(played, Playback):
            refused, dearer = played.served["refused"], played.served["dearer"]
            units = units - refused * (not stocks)
            served["refused"] = float((refused > 0).sum() / max(int((refused + run.sold > 0).sum()), 1))
            served["dearer"] = float((dearer > 0).sum() / max(int((dearer != 0).sum()), 1))
        shown = np.bincount(run.offer[run.offered], minlength=len(campaign.offers))
        windows = max(found["windows"], 1)
        return Audit(
            revenue=float(units @ margin),
            realised_revenue=float(run.kept @ margin),
            ppp=float(run.kept @ run.price / run.kept.sum() / campaign.scale) if run.kept.any() else None,
            lowest_slack=found["lowest_slack"],
            breached=found["breaches"] / windows,
            expected_breached=found["expected_breaches"] / max(found["campaign_windows"], 1),
            shares=(shown / max(int(shown.sum()), 1)).tolist(),
            warm_up=int(found["warm_up"]),
            budget_spent=found.get("budget_spent"),
            load_factor=float(run.kept.sum() / stocks.seats.sum())
            if stocks and stocks.seats is not None
            else None,
            **served,
        )
