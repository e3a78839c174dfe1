"""The impact methods against their peers, on the same frames in the same process.

    python -m benchmarks.impact [WORD]

WORD picks the jobs whose names start with it. Each time is the best of a few runs. Where the answers
differ, both stand beside the ratio. offerpilot's time includes its checks, which the peers do not run.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.impact_scale import COVARIATES, members
from benchmarks.measure import markdown, timed
from offerpilot import impact

Job = tuple[str, Callable[[], float], str, Callable[[], float]]
SAME = 1e-4  # Answers within this share of each other agree.
METRICS = ["booked", "spend", "spend/seats"]


def ab_jobs() -> Iterator[Job]:
    import tea_tasting as tt

    def ours(frame: Any, **options: Any) -> float:
        return impact.ab(frame, group="arm", control="holdout", **options).effect

    def theirs(frame: Any, **metrics: Any) -> float:
        experiment = tt.Experiment(metrics, variant="arm")
        return next(iter(experiment.analyze(frame, control="holdout").values())).effect_size

    three = {
        "booked": tt.Mean("booked"),
        "spend": tt.Mean("spend"),
        "ratio": tt.RatioOfMeans("spend", "seats"),
    }
    for size in (20_000, 1_000_000, 10_000_000):
        columns = impact.sample("bonus", size)
        used = pl.DataFrame(
            {name: columns[name] for name in ("arm", "booked", "seats", "spend", "past_spend")}
        )
        uneven = used.filter((pl.col("arm") == "bonus") | (pl.int_range(size) % 9 == 0))
        yield (
            f"ab, 3 metrics, 10% holdout, {len(uneven):,} rows, polars",
            partial(ours, uneven, outcome=METRICS, split="bonus=9,holdout=1"),
            "tea-tasting",
            partial(theirs, uneven, **three),
        )
        for kind, frame in (("polars", used), ("pandas", used.to_pandas())):
            name = f"{size:,} rows, {kind}"
            yield (
                f"ab, 3 metrics, {name}",
                partial(ours, frame, outcome=METRICS),
                "tea-tasting",
                partial(theirs, frame, **three),
            )
            cuped = partial(theirs, frame, spend=tt.Mean("spend", "past_spend"))
            yield (
                f"ab, CUPED, {name}",
                partial(ours, frame, outcome="spend", covariates="past_spend"),
                "tea-tasting",
                cuped,
            )


def did_jobs() -> Iterator[Job]:
    from diff_diff import CallawaySantAnna, TwoWayFixedEffects

    def ours(frame: pd.DataFrame, **options: Any) -> float:
        return impact.did(frame, unit="route", time="month", outcome="revenue_index", **options).effect

    def staggered(frame: pd.DataFrame) -> float:
        return CallawaySantAnna().fit(frame, "revenue_index", "route", "month", "go_live").overall_att

    def fixed(frame: pd.DataFrame) -> float:
        return TwoWayFixedEffects().fit(frame, "revenue_index", "ever", post="post", unit="route").att

    for size in (500, 10_000, 100_000):
        frame = pd.DataFrame(impact.sample("routes", size))
        yield (
            f"did, staggered, {len(frame):,} rows",
            partial(ours, frame, first_treated="go_live"),
            "diff-diff",
            partial(staggered, frame),
        )
        wave = frame[frame.go_live.isin([0, 10])].assign(
            ever=lambda f: f.go_live // 10, post=lambda f: f.month // 10
        )
        yield (
            f"did, fixed effects, {len(wave):,} rows",
            partial(ours, wave, treated="live"),
            "diff-diff",
            partial(fixed, wave),
        )


def synth_jobs() -> Iterator[Job]:
    from pysyncon import Synth

    def ours(frame: pd.DataFrame) -> float:
        return impact.synth(
            frame, unit="country", time="month", outcome="revenue_index", treated_unit="C1", start=37
        ).effect

    def theirs(frame: pd.DataFrame) -> float:
        """The same objective by its quickest route. Its solver stops early, so its effect is a little off."""
        wide = frame.pivot(index="month", columns="country", values="revenue_index")
        gaps = {}
        for unit in wide:
            donors = wide.drop(columns=list({unit, "C1"}))
            past, target = donors.loc[:36], wide.loc[:36, unit]
            fit = Synth()
            fit.fit(X0=past, X1=target, Z0=past, Z1=target, custom_V=np.ones(36))
            gaps[unit] = (wide[unit] - donors @ fit.W).loc[37:].mean()
        return gaps["C1"]

    for size in (20, 40, 80):
        frame = pd.DataFrame(impact.sample("countries", size))
        yield f"synth, with placebos, {size} units", partial(ours, frame), "pysyncon", partial(theirs, frame)


def match_jobs() -> Iterator[Job]:
    from causalml.match import NearestNeighborMatch
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import NearestNeighbors

    def ours(frame: pd.DataFrame, **options: Any) -> float:
        return impact.match(
            frame, treatment="joined", outcome="spend", covariates=COVARIATES, **options
        ).effect

    def scored(frame: pd.DataFrame) -> pd.DataFrame:
        """causalml's own score model is cross-validated and far slower, so it gets this one."""
        x = frame[COVARIATES].to_numpy()
        return frame[["joined", "spend"]].assign(
            score=LogisticRegression(alpha=0).fit(x, frame.joined).predict_proba(x)[:, 1]
        )

    def causalml(frame: pd.DataFrame, replace: bool) -> float:
        pairs = NearestNeighborMatch(replace=replace, random_state=0).match(
            scored(frame), "joined", ["score"]
        )
        return pairs.groupby("joined").spend.mean().diff().iloc[1]

    def by_hand(frame: pd.DataFrame) -> float:
        (_, controls), (_, treated) = scored(frame).groupby("joined")
        nearest = (
            NearestNeighbors(n_neighbors=1, n_jobs=-1)
            .fit(controls[["score"]])
            .kneighbors(treated[["score"]])[1]
        )
        return treated.spend.mean() - controls.spend.to_numpy()[nearest].mean()

    for size in (10_000, 100_000, 1_000_000):
        frame = pd.DataFrame(members(size))
        name = f"match, with replacement, {size:,} members"
        yield name, partial(ours, frame), "causalml", partial(causalml, frame, True)
        yield name, partial(ours, frame), "scikit-learn", partial(by_hand, frame)
        if size <= 100_000:  # causalml's time grows with the square, so a million would take over an hour.
            once = partial(ours, frame, method="caliper", replacement=False)
            yield (
                f"match, without replacement, {size:,} members",
                once,
                "causalml",
                partial(causalml, frame, False),
            )


def rows(word: str) -> Iterator[list[str]]:
    for method, jobs in {"ab": ab_jobs, "did": did_jobs, "synth": synth_jobs, "match": match_jobs}.items():
        if not method.startswith(word.partition(",")[0]):
            continue
        for name, ours, peer, theirs in jobs():
            if name.startswith(word):
                (own, effect), (other, answer) = timed(ours), timed(theirs)
                ratio = f"{other / own:,.1f}x"
                if abs(effect - answer) > SAME * abs(effect):
                    ratio += f" (the peer finds {answer:.4g}, and offerpilot {effect:.4g})"
                yield [name, f"{own * 1000:,.1f} ms", f"{peer}: {other * 1000:,.1f} ms", ratio]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    markdown(["Job", "offerpilot", "Peer", "Speed-up"], rows("".join(sys.argv[1:])))
