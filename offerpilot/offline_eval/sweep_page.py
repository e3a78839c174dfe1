"""What a sweep says, as text and as a report."""

from functools import partial

from offerpilot.offline_eval import plots
from offerpilot.offline_eval.page import Rows, about_log, as_sentences, interval_cells
from offerpilot.offline_eval.sweep_summary import Setting, SweepSummary
from offerpilot.reports import Check, Page, Section
from offerpilot.text import number


def sweep_page(result: SweepSummary) -> Page:
    current, *others = result.settings
    chosen = [row for row, setting in enumerate(result.settings) if setting.setting == result.choice]
    unit, has_floor = f"{result.measure} per session", bool(current.floor or current.floor_share)
    gains = [(setting.setting, setting.gain) for setting in others]
    limits = zip(*((s.setting, s.breached, s.window_risk) for s in result.settings), strict=True)
    about = about_log(
        result.campaign, result.log, result.sessions, result.history_sessions, result.stocks, result.measure
    )
    failed = {check.text for check in result.checks}
    return Page(
        f"Settings of the bandit on {result.campaign}",
        *_advice(result, result.settings[chosen[0]]),
        about
        | {"Current settings": _rules(current), "Seeds": ", ".join(map(str, result.settings[-1].seeds))},
        [*result.checks, *([_floor_check(current)] if has_floor else [])],
        as_sentences([note for note in result.warnings if note not in failed]),
        [
            Section(
                "Each setting against the current one",
                "Every setting meets the same sessions. The intervals allow "
                "for the number of settings, and for "
                "the seed, which alone moves a replay by about "
                f"{number(float(f'{result.seed_spread:.2g}'))}. "
                "The model's own figure is steadier, and no real outcome checks it.",
                _gains(result, unit),
                partial(plots.intervals, gains, 0, "current settings", f"change in {unit}")
                if gains
                else None,
                highlight=chosen,
            ),
            Section(
                "Breaches against their limits",
                "In the replays, whose outcomes are partly simulated. The "
                "limit on windows under the floor is "
                "the setting's window_risk. It holds in the long run, and breaches come in runs. The whole "
                "campaign must never be under the floor. Shares fall short at the start, until the campaign "
                "has earned the slack for its cheapest offer.",
                _breaches(result, has_floor),
                partial(plots.breaches, *limits) if has_floor else None,
                highlight=chosen,
            ),
        ],
    )


def _rules(setting: Setting) -> str:
    names = ["floor", "floor_share", "window", "min_share", "window_risk"]
    values = {name: getattr(setting, name) for name in names}
    return ", ".join(f"{name} {value:.10g}" for name, value in values.items() if value is not None)


def _advice(result: SweepSummary, choice: Setting) -> tuple[str, str]:
    current, *others = result.settings
    level = (
        f"As written, the bandit earns {current.revenue} in {result.measure} a session, and the log earned "
        f"{number(result.baseline)}."
    )
    if choice is not current:
        answer = (
            f"Choose {choice.setting}: it earns {choice.gain.texts()[0]} "
            f"more {result.measure} a session than "
            "the current settings."
        )
        return answer, f"The gain is {choice.gain}. {_price(current, choice)}\n\n{level}"
    if not others:
        return "Keep the current settings: there was no other to try.", level
    if not all(check.passed for check in result.checks):
        return "Keep the current settings: this log cannot judge the bandit.", level
    over = [setting.setting for setting in others if setting.against_current == "better"]
    if over:
        return (
            f"Keep the current settings: those that earn more go over their limits ({', '.join(over)}).",
            level,
        )
    answer = (
        f"Keep the current settings: of {len(others)} "
        f"other{'s' * (len(others) > 1)}, none earns more beyond chance."
    )
    best = max(others, key=lambda setting: (setting.within_limits, setting.modelled_gain))
    if not best.within_limits or best.modelled_gain <= 2 * result.seed_spread:
        return answer, level
    hint = (
        f"The one to test live is {best.setting}: the model expects "
        f"{best.modelled_gain:+.2g} a session from it, "
        f"and the log says {best.gain}."
    )
    return answer, f"{hint} {_price(current, best)}\n\n{level}"


def _price(current: Setting, other: Setting) -> str:
    """What the business gives up."""
    if other.min_share < current.min_share:
        return "It shows the weaker offers less, so the bandit learns about them more slowly."
    if not (current.floor or current.floor_share):
        return ""
    return (
        f"PPP goes from {number(current.ppp)} to {number(other.ppp)}, and windows under its floor from "
        f"{current.breached:.1%} to {other.breached:.1%}."
    )


def _floor_check(current: Setting) -> Check:
    text = (
        f"As written, {current.breached:.1%} of the replays' windows were "
        "under the floor, against a long-run "
        f"limit of {current.window_risk:.1%}."
    )
    if current.violations.campaign:
        text += f" The whole campaign was under it after {current.violations.campaign:,} sales."
    return Check("Floor", current.within_limits, text)


def _gains(result: SweepSummary, unit: str) -> Rows:
    current, *others = result.settings
    rows: Rows = [["Setting", unit, "change", "95% interval", "by the model", "verdict"]]
    decimals = current.revenue.decimals + 1
    rows.append([current.setting, current.revenue.texts(decimals)[0], "", "", "", "current"])
    for s in others:
        modelled = f"{round(s.modelled_gain, decimals) + 0:,.{decimals}f}"
        rows.append(
            [
                s.setting,
                s.revenue.texts(decimals)[0],
                *interval_cells(s.gain, decimals),
                modelled,
                s.against_current,
            ]
        )
    return rows


def _breaches(result: SweepSummary, has_floor: bool) -> Rows:
    floor = ["windows under floor", "limit", "campaign under floor", "limits"] * has_floor
    rows: Rows = [["Setting", "PPP", *floor, "short of a share"]]
    for s in result.settings:
        broken = s.violations
        campaign = f"{broken.campaign:,} sales" if broken.campaign else "never"
        floor = [f"{s.breached:.1%}", f"{s.window_risk:.1%}", campaign, "kept" if s.within_limits else "OVER"]
        rows.append([s.setting, s.ppp, *floor * has_floor, f"{broken.share / (broken.windows or 1):.1%}"])
    return rows
