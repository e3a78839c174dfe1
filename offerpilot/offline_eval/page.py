"""What an evaluation says, as text and as a report."""

from functools import partial

from offerpilot.offline_eval import plots
from offerpilot.offline_eval.intervals import Estimate
from offerpilot.offline_eval.summary import Summary
from offerpilot.reports import Page, Section
from offerpilot.text import number

Rows = list[list[object]]
TITLES = {
    "doubly_robust": "Doubly robust",
    "rejection_sampling": "Rejection sampling",
    "model_conditional": "Model-conditional",
    "ips": "IPS",
    "snips": "SNIPS",
}


def explanation(verdict: str, obstacle: str | None, difference: Estimate, measure: str) -> str:
    """The answer, in a sentence."""
    if difference.low == difference.high == 0 and not obstacle:
        return "This policy earns what the logged one did, so there is no difference to find."
    if verdict == "inconclusive":
        cause = f", because {obstacle}" if obstacle else ""
        return f"This log cannot tell whether the policy earns more or less than the logged one{cause}."
    size, way = difference.texts()[0].removeprefix("-"), "more" if verdict == "better" else "less"
    return f"This policy earns {size} {way} {measure} a session than the logged one."


def about_log(
    campaign: str, log: str, sessions: int, history: int, stocks: int, measure: str
) -> dict[str, object]:
    evaluated = f"the latest {sessions:,} of {sessions + history:,} sessions"
    return {
        "Campaign": campaign,
        **({"Log": log} if log else {}),
        "Evaluated": f"{evaluated} (holdout {sessions / (sessions + history):.2g})",
        **(
            {"Stocks": f"{stocks:,}; each sale is charged what its units could have earned later"}
            if stocks
            else {}
        ),
        "Measure": "revenue per session"
        if measure == "revenue"
        else "margin per session: revenue less unit costs",
    }


def as_sentences(notes: list[str]) -> list[str]:
    return [f"{note[0].upper()}{note[1:]}." for note in notes]


def estimate_rows(result: Summary) -> list[tuple[str, str, Estimate, int | None]]:
    """Each value worth comparing: its key, its title, and the real purchases behind it."""
    purchases, best = result.diagnostics.purchases, result.best_fixed
    rows: list[tuple[str, str, Estimate, int | None]] = [
        ("baseline", "Baseline, as logged", result.baseline, purchases["baseline"]),
        *((name, title, result.estimates[name], purchases[name]) for name, title in TITLES.items()),
    ]
    if result.replay:
        rows.append(
            ("real_outcomes_only", "Learning from real outcomes only", result.replay.real_outcomes_only, None)
        )
    return [*rows, ("best_fixed", f"Always {best.offer}", best.revenue, None)]


def evaluation_page(result: Summary) -> Page:
    unit, rows, charts = f"{result.measure} per session", estimate_rows(result), result.charts
    estimates: Rows = [[unit.capitalize(), "value", "95% interval", "buyers"]]
    estimates += [
        [title, *interval_cells(value, result.baseline.decimals), "" if n is None else n]
        for _, title, value, n in rows
    ]
    values = [(title, value) for _, title, value, _ in rows]
    mixes = {"log": dict(result.logged_mix), "policy": dict(result.offer_mix)}
    if result.no_offer_share or result.logged_no_offer_share:
        mixes["log"]["(no offer)"], mixes["policy"]["(no offer)"] = (
            result.logged_no_offer_share,
            result.no_offer_share,
        )
    under_floor = any(check.name == "Floor" for check in result.checks)
    failed = {check.text for check in result.checks}
    about = about_log(
        result.campaign, result.log, result.sessions, result.history_sessions, result.stocks, result.measure
    )
    return Page(
        f"Evaluation of {result.policy} on {result.campaign}",
        f"Verdict: {result.verdict}. {result.explanation}" + " It also breaks the floor." * under_floor,
        f"{_about_difference(result)}\n\n{_about_fixed(result)} {_about_floor(result)}",
        about
        | {
            "Policy": result.policy,
            "Propensities": result.diagnostics.propensities,
            "Seed": str(result.seed),
        },
        result.checks,
        as_sentences([note for note in result.warnings if note not in failed]),
        [
            Section(
                "Estimates",
                "Read the doubly robust value first: it is the model's value, corrected by real outcomes. "
                "The others should roughly agree with it.",
                estimates,
                partial(plots.intervals, values, result.baseline.value, "as logged", unit),
                highlight=[1],
            ),
            Section("Offer mix", _about_mix(result), _offers(result, mixes), partial(plots.mix, mixes)),
            Section(
                "PPP over time",
                "PPP is revenue per unit sold, here over a rolling window.",
                figure=partial(
                    plots.ppp, charts.ppp, charts.floor_share or result.floor, bool(charts.floor_share)
                ),
            ),
            *([Section("Replay", _ABOUT_REPLAY, _replay(result))] if result.replay else []),
            Section(
                "Overlap",
                "A weight is the policy's chance of the logged offer over the "
                "log's. Where few sessions stand "
                "for many of the policy's decisions, the estimates hang on those few.",
                _overlap(result),
                partial(plots.overlap, charts.sample),
            ),
            Section(
                "Calibration",
                "The evaluator's chance of a purchase against what happened, for sessions that it was not "
                "fitted on, in groups of equal size. A sound model keeps to the diagonal.",
                figure=partial(plots.calibration, charts.sample),
            ),
            Section("Drift", _about_drift(result), _drift(result), printed=False),
        ],
    )


_ABOUT_REPLAY = (
    "Where the bandit chose another offer than the log, it was told a simulated outcome. Those steered it, "
    "and no estimate counts them as earnings."
)


def interval_cells(estimate: Estimate, decimals: int) -> list[str]:
    value, low, high = estimate.texts(decimals)
    return [value, f"{low} to {high}"]


def _about_difference(result: Summary) -> str:
    text = (
        f"The difference in {result.measure} per session is {result.difference}, on a baseline of "
        f"{result.baseline.texts()[0]}."
    )
    if not result.ab_test_sessions:
        return text
    return (
        f"{text} An A/B test needs {result.ab_test_sessions:,} sessions in "
        "each arm to detect a change of 10%."
    )


def _about_fixed(result: Summary) -> str:
    best = result.best_fixed
    return (
        f"Against always showing {best.offer}, the best fixed "
        f"offer{' that keeps the floor' * bool(result.floor)}, "
        f"the difference is {best.difference}: {best.verdict}."
    )


def _about_floor(result: Summary) -> str:
    sentences = []
    if result.ppp:
        sentences.append(
            f"The policy's revenue per unit (PPP) is {result.ppp}; the log's is {number(result.logged_ppp)}."
        )
    if share := result.charts.floor_share:
        sentences.append(f"The floor is {100 * share:g}% of the list price.")
    elif result.floor:
        sentences.append(f"The floor is {number(result.floor)}.")
    if result.logged_windows_breached is not None:
        sentences.append(f"The log was under it in {result.logged_windows_breached:.1%} of its windows.")
    return " ".join(sentences)


def _about_mix(result: Summary) -> str:
    text = (
        f"Each offer's share of the sessions, and the {result.measure} per session if it were always shown."
    )
    stock = " The policy's shares are for the stock that each logged session met."
    return text + stock * bool(result.stocks)


def _offers(result: Summary, mixes: dict[str, dict[str, float]]) -> Rows:
    rows: Rows = [["Offer", "in the log", "policy", "if always shown"]]
    for name in mixes["log"]:
        value = ""
        if name in result.unreliable_offers:
            value = "the log cannot tell"
        elif name in result.fixed_offers:
            value = "{} ({})".format(*interval_cells(result.fixed_offers[name], result.baseline.decimals))
        rows.append([name, *(f"{mix[name]:.1%}" for mix in mixes.values()), value])
    return rows


def _replay(result: Summary) -> Rows:
    assert result.replay
    broken = result.replay.violations
    rows: Rows = [
        ["Measure", "value"],
        ["Outcomes simulated", f"{result.replay.simulated_share:.0%}"],
        ["Real outcomes that the second replay learned from", result.replay.real_outcomes_learned],
    ]
    if result.floor:
        rows += [
            ["Windows", broken.windows],
            ["Under the floor, as the bandit expected them", broken.expected],
            ["Under the floor, as they turned out", broken.realised],
            ["Sales that left the whole campaign under the floor", broken.campaign],
        ]
    return rows


def _overlap(result: Summary) -> Rows:
    found = result.diagnostics
    largest = found.largest_purchases
    return [
        ["Measure", "value"],
        ["Effective sample size", f"{found.effective_sample_size:,.0f} ({found.overlap:.0%})"],
        ["Mean and largest weight", f"{found.mean_weight:.2f}, {found.max_weight:,.1f}"],
        ["Decisions the log cannot support", f"{found.unsupported_share:.1%}"],
        ["Effective number of purchases", round(found.effective_purchases)],
        ["Sessions that rejection sampling accepted", found.accepted_sessions],
        [f"Weighted revenue from the {largest.purchases} largest purchases", f"{largest.share:.0%}"],
    ]


def _about_drift(result: Summary) -> str:
    if (predicted := result.diagnostics.model_check.trained_on_history) is None:
        return ""
    return (
        f"Before it adapts, the bandit's model expects the logged offers to bring {number(predicted)} of "
        "revenue a session in the evaluated period. No estimate uses that model."
    )


def _drift(result: Summary) -> Rows:
    rows: Rows = [
        [
            "Part of the log",
            "sessions in stock" if result.stocks else "sessions",
            "revenue per session",
            "conversion",
        ]
    ]
    return rows + [
        [name.replace("_", " ").capitalize(), part.sessions, part.revenue, f"{part.conversion:.1%}"]
        for name, part in result.diagnostics.drift.items()
    ]
