"""A Python call takes what its command takes, names the right column, and works after a fork."""

import subprocess
import sys

import pandas as pd
import pytest

from offerpilot import InputError, impact
from offerpilot.cli import main
from offerpilot.impact import sample

ARMS = "--group arm --control holdout"
ROUTES = "--unit route --time month --outcome revenue_index"
CALLS = [
    (
        "bonus",
        f"ab {ARMS} --outcome booked,spend --covariates past_spend,tier "
        "--split bonus=50,holdout=50 --winsorize 0.999",
    ),
    ("bonus", f"ab {ARMS} --outcome spend --strata tier,traveller --planned-size 500 --by tier"),
    ("bonus", "power --outcome spend --covariates past_spend,tier --size 100000 --power 0.9"),
    ("bonus", f"uplift {ARMS} --outcome booked --covariates tier,traveller --seed 3"),
    ("ramp", "rollout --floor 0.016 --tolerance 0.05"),
    ("routes", f"did {ROUTES} --first-treated go_live"),
    (
        "countries",
        "synth --unit country --time month --outcome revenue_index "
        "--treated-unit C1 --start 37 --exclude C2,C3",
    ),
    ("status", "rd --running points --outcome next_spend --cutoff 50000 --bandwidth 9000"),
    ("loyalty", "match --treatment joined --outcome spend --covariates age,flights --caliper 0.1"),
]


def keywords(command):
    method, *words = command.split()
    return getattr(impact, method), {
        flag[2:].replace("-", "_"): text for flag, text in zip(words[::2], words[1::2], strict=True)
    }


def frame(name):
    return pd.DataFrame(sample(name, None if name in ("routes", "countries") else 2000))


@pytest.mark.parametrize(("name", "command"), CALLS)
def test_a_keyword_takes_its_flags_text(name, command, tmp_path, capsys):
    frame(name).to_parquet(path := tmp_path / "data.parquet")
    method, options = keywords(command)
    result = method(path, **options)
    assert main(["impact", result.method, str(path), *command.split()[1:]]) == 0
    printed = capsys.readouterr().out
    assert " ".join(result.reading.split()) in " ".join(printed.split())
    assert len(result.to_pandas()) >= 1


def test_other_forms_of_arguments(tmp_path):
    members, options = frame("loyalty"), {"treatment": "joined", "outcome": "spend"}
    expected = impact.match(members, **options, covariates=["age", "flights"], replacement=False)
    page = tmp_path / "match.html"
    assert expected == impact.match(
        members,
        **options,
        covariates=members.columns[2:4],
        categorical=None,
        no_replacement=True,
        report=page,
    )
    assert "no-replacement" in page.read_text()
    assert (
        impact.match(members.rename(columns={"age": "age, years"}), **options, covariates="age, years")[
            "balance"
        ][0]["covariate"]
        == "age, years"
    )
    numbered = frame("countries").assign(country=lambda f: f.country.str[1:].astype(int))
    assert (
        impact.synth(numbered, **{**keywords(CALLS[6][1])[1], "treated_unit": 1, "exclude": 2})["placebos"]
        == 38
    )
    for bad, message in (
        ({"caliper": "wide"}, "caliper must be a number"),
        ({"score": ["a", "b"]}, "one value"),
    ):
        with pytest.raises(InputError, match=message):
            impact.match(members, **options, covariates="age", **bad)


def test_a_report_never_replaces_the_input(tmp_path):
    frame("bonus").to_csv(path := tmp_path / "test.html", index=False)
    with pytest.raises(InputError, match="would replace the input"):
        impact.ab(path, group="arm", control="holdout", outcome="spend", report=path)


@pytest.mark.parametrize(
    ("name", "command", "column", "rows"),
    [
        ("loyalty", CALLS[8][1], "flights", "joined == 1"),
        ("loyalty", CALLS[8][1], "spend", "joined == 0"),
        ("bonus", f"ab {ARMS} --outcome spend", "spend", "arm == 'bonus'"),
        ("bonus", f"ab {ARMS} --outcome spend --cluster member", "member", "arm == 'holdout'"),
        ("bonus", f"ab {ARMS} --outcome spend --strata tier", "tier", "arm == 'bonus'"),
        ("bonus", f"uplift {ARMS} --outcome booked --score past_spend", "past_spend", "arm == 'bonus'"),
        ("routes", f"did {ROUTES} --treated live", "revenue_index", "live == 1"),
        ("routes", CALLS[5][1], "revenue_index", "live == 1"),
        ("routes", CALLS[5][1] + " --covariates live", "live", "go_live == 0"),
        ("countries", CALLS[6][1], "revenue_index", "country == 'C1'"),
        ("status", CALLS[7][1], "next_spend", "points >= 50000"),
        ("status", CALLS[7][1] + " --treatment gold", "gold", "points < 50000"),
        ("ramp", "rollout", "revenue", "group == 'bandit'"),
    ],
)
def test_a_column_that_is_empty_on_one_side_is_named(name, command, column, rows):
    data, (method, options) = frame(name), keywords(command)
    data[column] = data[column].mask(data.eval(rows))
    with pytest.raises(InputError, match=f"'{column}'"):
        method(data, **options)


FORKED = """
import multiprocessing, polars, lightgbm, numpy
from offerpilot import impact
from tests.impact.test_arguments import CALLS, keywords

def run(job):
    source, command = job
    method, options = keywords(command)
    return method(source, **options)

sizes = {"bonus": 60_000, "loyalty": 60_000}
frames = {name: polars.DataFrame(impact.sample(name, sizes.get(name))) for name, _ in CALLS}
jobs = [(frames[name], command) for name, command in CALLS]
frames["bonus"].write_parquet(path)
jobs.append((path, CALLS[0][1]))
lightgbm.train({"num_threads": 2, "verbose": -1}, lightgbm.Dataset(numpy.eye(50), numpy.arange(50)), 1)
here = [run(job).effect for job in jobs]
def forked(index):
    return run(jobs[index])
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert [result.effect for result in pool.map_async(forked, range(len(jobs))).get(40)] == here
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_every_method_answers_in_a_forked_child(tmp_path, pytestconfig):
    code = f"path = {str(tmp_path / 'test.parquet')!r}\n{FORKED}"
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=pytestconfig.rootpath
    )
    assert done.returncode == 0, done.stderr
