"""What a simulation found, as text, JSON or a page."""

from dataclasses import asdict, dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from offerpilot.campaign import Campaign
from offerpilot.reports import Page, Result, Section
from offerpilot.simulation.trial import Audit
from offerpilot.text import format_table, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Run:
    window_risk: float
    seed: int
    oracle: float  # revenue per session
    expected_breached: float  # share of windows whose model-expected PPP was under the floor
    audit: Audit


@dataclass(frozen=True)
class Setting:
    """The runs at one `window_risk`: means over seeds, but the worst seed's slack and warm-up."""

    window_risk: float
    revenue: float
    oracle: float
    share_of_oracle: float
    ppp: float | None
    lowest_slack: float
    breached: float
    expected_breached: float
    shares: dict[str, float]
    warm_up: int


@dataclass(frozen=True)
class Simulation(Result):
    campaign: Campaign
    about: str
    sessions: int
    delay: int | None
    rate: float | None
    runs: list[Run]

    @property
    def settings(self) -> list[Setting]:
        return [self._setting(risk) for risk in sorted({run.window_risk for run in self.runs})]

    def _setting(self, risk: float) -> Setting:
        runs = [run for run in self.runs if run.window_risk == risk]
        audits = [run.audit for run in runs]
        revenue, best = fmean(a.revenue for a in audits), fmean(run.oracle for run in runs)
        ppps = [a.ppp for a in audits if a.ppp is not None]
        shares = map(fmean, zip(*(a.shares for a in audits), strict=True))
        return Setting(
            risk,
            revenue,
            best,
            revenue / best,
            fmean(ppps) if ppps else None,
            min(a.lowest_slack for a in audits),
            fmean(a.breached for a in audits),
            fmean(run.expected_breached for run in runs),
            dict(zip(self.campaign.offer_ids, shares, strict=True)),
            max(a.warm_up for a in audits),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "world": self.campaign.name,
            "sessions": self.sessions,
            "delay": self.delay,
            "floor": self.campaign.pricing.floor,
            "settings": [asdict(setting) for setting in self.settings],
            "runs": [asdict(run) for run in self.runs],
        }

    def _summary(self) -> str:
        floor = number(self.campaign.pricing.floor)
        return (
            f"World {self.campaign.name}: {self.about}.\n{self.sessions:,} sessions, outcomes {self.delay} "
            f"sessions late, floor {floor}, seeds: {len({r.seed for r in self.runs})}."
        )

    def _table(self) -> list[list[str]]:
        columns = [
            {
                "window_risk": f"{s.window_risk:g}",
                "revenue per session": f"{s.revenue:,.2f}",
                "share of the oracle's": f"{s.share_of_oracle:.1%}",
                "campaign PPP": number(s.ppp),
                "ever under the floor": "yes" if s.lowest_slack < 0 else "no",
                "windows breached, realised": f"{s.breached:.1%}",
                "windows breached, expected": f"{s.expected_breached:.1%}",
                "usage floor met from session": f"{s.warm_up:,}" if s.warm_up < self.sessions else "not yet",
            }
            | {f"share of {offer}": f"{share:.1%}" for offer, share in s.shares.items()}
            for s in self.settings
        ]
        return [[name, *(column[name] for column in columns)] for name in columns[0]]

    def __str__(self) -> str:
        return f"{self._summary()}\n\n{format_table(self._table())}"

    def figure(self) -> "Figure":
        """Revenue against `window_risk`, each point marked with the share of windows really breached."""
        from offerpilot.reports.plots import new_figure

        figure, axes = new_figure()
        settings = self.settings
        axes.set_xscale("symlog", linthresh=0.005, linscale=0.3)
        axes.plot([s.window_risk for s in settings], [s.revenue for s in settings], "o-", clip_on=False)
        for s in settings:
            place = (s.window_risk, s.revenue)
            axes.annotate(f"{s.breached:.1%}", place, (0, 8), textcoords="offset points", ha="center", size=9)
        axes.axhline(settings[0].oracle, color="grey", linestyle="--", label="oracle")
        axes.set_xticks([s.window_risk for s in settings], [f"{s.window_risk:g}" for s in settings])
        axes.minorticks_off()
        axes.set(xlabel="window_risk (labels: windows really breached)", ylabel="revenue per session")
        axes.legend(loc="lower right", frameon=False)
        return figure

    def page(self) -> Page:
        reading = "The oracle knows every customer's response and holds the floors only on average."
        sections = [
            Section("What caution costs", reading, figure=self.figure),
            Section("Results", table=self._table()),
        ]
        return Page(f"Simulation of {self.campaign.name}", self._summary(), sections=sections)
