"""What a simulation found, as text, JSON or a page."""

from dataclasses import asdict, dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from offerpilot.campaign import Campaign
from offerpilot.reports import Check, Page, Result, Section
from offerpilot.simulation.trial import Audit
from offerpilot.text import number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MONEY, SHARE = ",.2f", ".1%"
USUAL_RISK = 0.02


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


@dataclass(frozen=True, repr=False)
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
        runs = self._runs(risk)
        audits = [run.audit for run in runs]
        revenue, best = fmean(a.revenue for a in audits), fmean(run.oracle for run in runs)
        ppps = [a.ppp for a in audits if a.ppp is not None]
        shares = map(fmean, zip(*(a.shares for a in audits), strict=True))
        return Setting(
            risk,
            revenue,
            best,
            revenue / best if best else 1.0,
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
            "rate": self.rate,
            "floor": self.campaign.pricing.floor,
            "settings": [asdict(setting) for setting in self.settings],
            "runs": [asdict(run) for run in self.runs],
        }

    def rows(self) -> list[dict[str, Any]]:
        return [asdict(setting) for setting in self.settings]

    def page(self) -> Page:
        seeds = sorted({run.seed for run in self.runs})
        traffic = (
            f"{self.rate:g} sessions a second, with late purchases and most declines silent"
            if self.rate
            else f"every outcome is reported {self.delay:,} sessions late"
        )
        about = {
            "World": self.about,
            "Sessions": self.sessions,
            "Traffic": traffic,
            "Floor": self._floor or "none",
            "Seeds": f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"{seeds[0]} only",
        }
        oracle = (
            "The oracle knows each passenger's chance of buying, and plans each flight's seats exactly."
            if self.runs[0].audit.load_factor is not None
            else "The oracle knows every customer's response, and holds the floor and shares only on average."
        )
        sections = [Section("Results", table=self._table())]
        if self._floor:
            sections.insert(0, Section("What caution costs", figure=self.figure))
        title, detail = f"Simulation of {self.campaign.name}", self._caution()
        if len(seeds) == 1:
            detail += " This is one run, and another seed would differ: --seeds 5 shows by how much."
        else:
            detail += f" Figures are means of {len(seeds)} seeds, with the lowest and highest in brackets."
        return Page(title, self._answer(), detail, about, self._checks(), [oracle], sections)

    def figure(self) -> Figure:
        """Revenue against `window_risk`, with the share of windows really breached under each setting."""
        from offerpilot.reports.plots import BLUE, GREY, new_figure

        figure, axes = new_figure()
        settings, risks = self.settings, [setting.window_risk for setting in self.settings]
        several = len(self.runs) > len(settings)
        axes.plot([s.revenue for s in settings], "o-", label="bandit, mean" if several else "bandit, one run")
        if several:
            places = [risks.index(run.window_risk) for run in self.runs]
            revenues = [run.audit.revenue for run in self.runs]
            axes.plot(places, revenues, ".", color=BLUE, alpha=0.4, label="each seed")
        axes.axhline(settings[0].oracle, color=GREY, linestyle="--", label="oracle")
        axes.set_xticks(range(len(settings)), [f"{s.window_risk:g}\n{s.breached:.1%}" for s in settings])
        axes.set_xlabel("window_risk, and below it the share of windows really under the floor")
        axes.set_ylabel(f"{self._earnings} per session")
        axes.legend(loc="lower right", frameon=False)
        return figure

    @property
    def _earnings(self) -> str:
        return "margin" if self.campaign.log.unit_cost or self.campaign.pricing.unit_cost else "revenue"

    @property
    def _floor(self) -> str:
        pricing, rules = self.campaign.pricing, self.campaign.constraints
        if not (pricing.floor or pricing.floor_share):
            return ""
        level = (
            f"{pricing.floor_share:.0%} of list price"
            if pricing.floor_share
            else f"{number(pricing.floor)} a unit"
        )
        span = rules.floor_window if rules.floor_span[1] else f"{rules.floor_span[0]:,.0f} sessions"
        return f"{level}{f', per {rules.per}' if rules.per else ''}, with windows of {span}"

    @property
    def _own_risk(self) -> float:
        """The campaign's `window_risk`, or the nearest that was run."""
        own = self.campaign.constraints.window_risk
        return min((run.window_risk for run in self.runs), key=lambda risk: abs(risk - own))

    def _runs(self, risk: float) -> list[Run]:
        return [run for run in self.runs if run.window_risk == risk]

    def _answer(self) -> str:
        runs = self._runs(self._own_risk)
        earned = _spread([run.audit.revenue for run in runs])
        share = self._setting(self._own_risk).share_of_oracle
        opening = f"At window_risk {self._own_risk:g} the" if self._floor else "The"
        return (
            f"{opening} bandit earns {earned} of {self._earnings} a session, "
            f"{share:.1%} of what an all-knowing oracle earns."
        )

    def _caution(self) -> str:
        settings, own = self.settings, self._setting(self._own_risk)
        if not self._floor:
            return "There is no floor, so caution costs nothing."
        if len(settings) == 1:
            return (
                f"Caution and learning together cost {own.oracle - own.revenue:{MONEY}} a session; "
                f"--window-risk {min(own.window_risk, USUAL_RISK):g},1 shows the part that is caution."
            )
        careful, bold = settings[0] if own == settings[-1] else own, settings[-1]
        pairs = zip(self._runs(careful.window_risk), self._runs(bold.window_risk), strict=True)
        costs = [more.audit.revenue - less.audit.revenue for less, more in pairs]
        verdict = "Caution costs" if min(costs) > 0 else "Caution has no clear cost: it gives up"
        return (
            f"{verdict} {_spread(costs)} a session at {careful.window_risk:g}, against window_risk "
            f"{bold.window_risk:g}. Windows under the floor are {careful.breached:.1%} with it and "
            f"{bold.breached:.1%} without."
        )

    def _checks(self) -> list[Check]:
        settings, rules, checks = self.settings, self.campaign.constraints, []
        if self._floor:
            lowest = min(setting.lowest_slack for setting in settings)
            text = "Revenue per unit never fell under it, counting any opening reserve."
            if lowest < 0:
                text = f"Revenue fell {number(-lowest)} short. For late purchases, raise grace_seconds."
            checks += [Check("Floor", lowest >= 0, text), self._windows_check()]
        if rules.min_share:
            met = max(setting.warm_up for setting in settings)
            text = f"Every offer had {rules.min_share:.0%} of each window from session {met:,}."
            if met >= self.sessions:
                text = f"An offer was still short of {rules.min_share:.0%} at the end. Raise opening_reserve"
                text += (
                    " or lower min_share." if self.campaign.serving.confirm else ", or set confirm = true."
                )
            checks.append(Check("Minimum share", met < self.sessions, text))
        return checks

    def _windows_check(self) -> Check:
        name, over = "Windows under the floor", [s for s in self.settings if s.breached > s.window_risk]
        if not over:
            seeds = sum(run.audit.breached > run.window_risk for run in self.runs)
            but = f" on average, though not in {seeds} of {len(self.runs)} runs" if seeds else ""
            return Check(name, True, f"Their share stayed within window_risk{but}.")
        found = "; ".join(f"{s.breached:.2%} where window_risk allows {s.window_risk * 100:g}%" for s in over)
        forced = ", or lower min_share, which forces offers below the floor" * bool(self.campaign.min_count)
        return Check(
            name, False, f"{found}. Lengthen floor_window, so that one sale weighs less in it{forced}."
        )

    def _table(self) -> list[list[str]]:
        columns = [self._column(setting) for setting in self.settings]
        return [[name, *(column[name] for column in columns)] for name in columns[0]]

    def _column(self, setting: Setting) -> dict[str, str]:
        """Means over the seeds, in the rows that apply to this campaign and traffic."""
        campaign, boldest, floor = self.campaign, self.settings[-1], bool(self._floor)
        audits = [run.audit for run in self._runs(setting.window_risk)]
        stock = audits[0].load_factor is not None
        seeds = len(audits) > 1
        revenues = [a.revenue for a in audits]

        def mean(field: str) -> float | None:
            known = [value for audit in audits if (value := getattr(audit, field)) is not None]
            return fmean(known) if known else None

        rows = [
            ("window_risk", setting.window_risk, "g", True),
            (f"{self._earnings} per session", setting.revenue, MONEY, True),
            ("in the lowest seed", min(revenues), MONEY, seeds),
            ("in the highest seed", max(revenues), MONEY, seeds),
            ("as booked, with luck and refunds", mean("realised_revenue"), MONEY, self.rate and not stock),
            ("share of the oracle's", setting.share_of_oracle, SHARE, True),
            (
                "given up against the boldest",
                boldest.revenue - setting.revenue,
                MONEY,
                len(self.settings) > 1,
            ),
            ("load factor", mean("load_factor"), SHARE, stock),
            ("revenue per unit (PPP)", setting.ppp, ",.5g", True),
            ("windows under the floor", setting.breached, SHARE, floor),
            ("in the worst seed", max(audit.breached for audit in audits), SHARE, floor and seeds),
            ("windows expected under it", setting.expected_breached, SHARE, floor),
            ("sales refused by /accept", mean("refused"), SHARE, campaign.serving.confirm),
            ("returning members shown a dearer price", mean("dearer"), SHARE, self.rate and not stock),
            ("budget spent, fullest period", mean("budget_spent"), SHARE, campaign.budget),
            *((f"share of {offer}", share, SHARE, True) for offer, share in setting.shares.items()),
        ]
        column = {
            name: "n/a" if x is None else format(x, style) for name, x, style, applies in rows if applies
        }
        if campaign.min_count:
            met = setting.warm_up < self.sessions
            column["shares met from session"] = f"{setting.warm_up:,}" if met else "not yet"
        return column


def _spread(amounts: list[float]) -> str:
    """The mean over seeds, then their range if they differ."""
    mean, low, high = (format(amount, MONEY) for amount in (fmean(amounts), min(amounts), max(amounts)))
    return mean if low == high else f"{mean} ({low} to {high})"
