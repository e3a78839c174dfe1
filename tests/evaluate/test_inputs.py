import numpy as np
import pandas as pd
import polars as pl
import pytest

from offerpilot import InputError, evaluate, sweep
from offerpilot.offline_eval import nuisance, sessions
from offerpilot.tables import write_table
from tests.evaluate.logs import plain_campaign, skewed_log

CAMPAIGN = plain_campaign(propensity="p", time="time")
LOG = skewed_log(400) | {"time": np.arange(400)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"holdout": 0}, "above 0 and at most 1"),
        ({"holdout": 30}, "above 0 and at most 1"),
        ({"holdout": float("nan")}, "above 0 and at most 1"),
        ({"holdout": 0.01}, "leaves 4 to evaluate"),
        ({"seed": -1}, "seed is -1"),
        ({"policy": "unifrom"}, "did you mean 'uniform'"),
        ({"policy": "always:z"}, "unknown offer 'z'"),
        ({"policy": {"z": 1}}, "unknown offer 'z'"),
        ({"policy": [0.5, 0.5]}, "a column for each of 3 offers"),
        ({"policy": [0.5, 0.4, 0]}, "row 1 .* add up to 1"),
        ({"policy": [1.5, -0.5, 0]}, "row 1 .* add up to 1"),
        ({"policy": [np.nan, 0.5, 0.5]}, "row 1 .* add up to 1"),
        ({"policy": np.full((120, 3), 1 / 3)}, "120 rows.*400"),
        ({"policy": {"a": "half"}}, "nor a table of probabilities"),
    ],
)
def test_bad_options_are_refused_by_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(CAMPAIGN, LOG, **options)


@pytest.mark.parametrize("bad", [0, 1.2, np.nan])
def test_an_impossible_propensity_is_refused_by_row(bad):
    with pytest.raises(InputError, match=r"row 8\b"):
        evaluate(CAMPAIGN, LOG | {"p": np.where(np.arange(400) == 7, bad, LOG["p"])})


def test_own_probabilities_follow_their_rows_and_their_column_names():
    frame = pd.DataFrame(LOG).sample(frac=1, random_state=0)
    own = pd.DataFrame({"c": frame.time % 2, "a": 1 - frame.time % 2})
    expected = np.eye(3)[np.arange(200, 400) % 2 * 2]
    for policy in (own, pl.from_pandas(own), dict(own), own.assign(b=0)[["a", "b", "c"]].to_numpy()):
        assert np.array_equal(evaluate(CAMPAIGN, frame, holdout=0.5, policy=policy).probabilities, expected)


def test_every_form_of_a_log_gives_one_result(tmp_path):
    frame = pd.DataFrame(LOG)
    frame.to_csv(tmp_path / "log.csv", index=False)
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    write_table(tmp_path / "parts/0.parquet", dict(frame[250:]))
    write_table(tmp_path / "parts/1.parquet", dict(frame[:250]))
    expected = evaluate(CAMPAIGN, LOG).to_dict()
    for source in (*tmp_path.iterdir(), frame[::-1], pl.from_pandas(frame)):
        assert evaluate(CAMPAIGN, source).to_dict() == expected


@pytest.mark.parametrize("offers", ["c", "bc"])
def test_the_smallest_logs_are_evaluated(offers):
    log = {"offer": list(offers * 20)[:20], "quantity": [0.5] + [0] * 19}
    result = evaluate(plain_campaign(offers), log, holdout=1)
    assert (result.baseline.value, result.verdict) == (0.025, "inconclusive")


def test_parts_and_sampled_fits_leave_the_estimates_alone(monkeypatch):
    log = skewed_log(3_000) | {"time": np.arange(3_000)}
    whole = evaluate(CAMPAIGN, log, holdout=1, policy="uniform")
    for module, name in ((sessions, "PART_ROWS"), (nuisance, "FIT_CELLS"), (nuisance, "MIN_FIT_ROWS")):
        monkeypatch.setattr(module, name, 1_300)
    split = evaluate(CAMPAIGN, log, holdout=1, policy="uniform")
    assert split.estimates["ips"].value == pytest.approx(whole.estimates["ips"].value)
    assert split.estimates["doubly_robust"].value == pytest.approx(10, abs=0.1)
    assert split.diagnostics.purchases["ips"] == whole.diagnostics.purchases["ips"]


def test_two_workers_give_the_same_numbers(monkeypatch, points):
    from offerpilot.parallel import cluster

    monkeypatch.setattr(sessions, "PART_ROWS", 300)
    vary = {"floor": [0.0162], "seed": [1]}
    with cluster("local:2") as address:
        assert evaluate(*points, scheduler=address).to_dict() == evaluate(*points).to_dict()
        assert sweep(*points, vary=vary, scheduler=address) == sweep(*points, vary=vary)
