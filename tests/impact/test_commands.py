"""What every method owes, through the command line."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from offerpilot.cli import main
from offerpilot.impact import sample
from tests.browser import read_reports

ARMS = "--group arm --control holdout"
MATCH = "match --treatment joined --outcome spend --covariates"
# The sample, its size, its column of unit names, and a command.
COMMANDS = [
    ("bonus", 2000, "member", f"ab {ARMS} --outcome spend,spend/seats --covariates past_spend --sequential"),
    (
        "bonus",
        2000,
        "tier",
        f"ab {ARMS} --outcome spend --strata tier,traveller --cluster member --winsorize 0.99",
    ),
    (
        "switchback",
        60,
        None,
        "ab --group pricing --control old --outcome revenue --switchback day --washout 1",
    ),
    ("ramp", 4000, "member_id", "rollout --floor 0.016"),
    ("bonus", 2000, "member", "power --outcome spend --covariates past_spend --lift 0.1"),
    ("routes", 60, "route", "did --unit route --time month --outcome revenue_index --first-treated go_live"),
    (
        "routes",
        60,
        "route",
        "did --unit route --time month --outcome revenue_index --treated live --method twfe",
    ),
    # With three earlier periods, many blends fit exactly.
    (
        "countries",
        30,
        "country",
        "synth --unit country --time month --outcome revenue_index --treated-unit C1 --start 4",
    ),
    ("status", 3000, None, "rd --running points --outcome next_spend --cutoff 50000 --treatment gold"),
    ("loyalty", 2000, "hub", f"{MATCH} age,flights,past_spend,hub"),
    *(
        ("loyalty", 2000, "hub", f"{MATCH} flights,hub --categorical flights {tied}")
        for tied in (
            "",
            "--no-replacement",
            "--method caliper --no-replacement",
            "--method kernel",
            "--method ipw",
        )
    ),
    ("bonus", 2000, "member", f"uplift {ARMS} --outcome booked --covariates tier,past_spend"),
]


def run(capsys, command, path, *more):
    method, *flags = command.split()
    assert main(["impact", method, str(path), *flags, *map(str, more)]) == 0
    return capsys.readouterr().out


def headline(capsys, command, path):
    found = json.loads(run(capsys, command, path, "--json"))
    assert isinstance(found["warnings"], list)
    return [found.get(key, 0) for key in ("effect", "se", "low", "high", "p_value", "qini_auc")]


@pytest.mark.parametrize(("name", "size", "unit", "command"), COMMANDS)
def test_row_order_unit_names_and_file_style_change_nothing(name, size, unit, command, tmp_path, capsys):
    frame = pd.DataFrame(sample(name, size))
    frame.to_parquet(tmp_path / "clean.parquet")
    expected = headline(capsys, command, tmp_path / "clean.parquet")
    assert np.isfinite(expected).all()

    frame = frame.sample(frac=1, random_state=0)
    if unit:
        names = {old: old if old == "C1" else f"unit {new}" for new, old in enumerate(frame[unit].unique())}
        frame[unit] = frame[unit].map(names)
    frame.columns = [column.replace("_", " ").title() for column in frame.columns]
    text = frame.to_csv(sep=";", index=False, lineterminator="\r\n")
    (tmp_path / "saved.csv").write_text(f"Monthly export\r\n\r\n{text}\r\n", encoding="utf-8-sig", newline="")
    assert headline(capsys, command, tmp_path / "saved.csv") == approx(expected, rel=1e-6)


def test_every_report_opens_with_its_answer_and_reads_on_a_phone(tmp_path, capsys):
    bookings = tmp_path / "purchases.csv"
    assert main(["impact", "sample", "purchases", "--size", "2000", "--out", str(bookings)]) == 0
    jobs = [
        *{job[3].split()[0]: job for job in COMMANDS}.values(),
        ("flights", 200, None, "rollout --by buyer"),
        ("offers", 2000, None, f"rollout --horizon 90d --spending {bookings}"),
    ]
    pages, answers = [tmp_path / f"{index}.html" for index in range(len(jobs))], []
    for (name, size, _, command), page in zip(jobs, pages, strict=True):
        assert main(["impact", "sample", name, "--size", str(size), "--out", str(tmp_path / "data.csv")]) == 0
        printed = run(capsys, command, tmp_path / "data.csv", "--report", page)
        assert "95% interval" in " ".join(printed.split())
        answers.append(printed.splitlines()[2][:15])
    for answer, text in zip(answers, read_reports(*pages), strict=True):
        assert text.index(answer) < text.index("What was analysed") < text.index("data.csv")


def test_value_reads_another_methods_json_and_labels_stay_text(tmp_path, capsys):
    frame = pd.DataFrame(sample("bonus")).replace("bonus", "<script>$x^$")
    frame.to_csv(tmp_path / "test.csv")
    page = tmp_path / "report.html"
    test = run(capsys, f"ab {ARMS} --outcome booked --json", tmp_path / "test.csv", "--report", page)
    assert "<script>" not in page.read_text()
    (tmp_path / "test.json").write_text(test)
    net = run(capsys, "value --members 1000 --margin 10 --json", tmp_path / "test.json", "--report", page)
    assert json.loads(net)["effect"] == approx(10_000 * json.loads(test)["effect"])


@pytest.mark.parametrize(("name", "size", "_", "command"), COMMANDS)
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_next_to_no_data_is_refused_without_a_traceback(name, size, _, command, rows, tmp_path, capsys):
    pd.DataFrame(sample(name, size))[:rows].to_parquet(tmp_path / "few.parquet")
    method, *flags = command.split()
    assert main(["impact", method, str(tmp_path / "few.parquet"), *flags]) == 2
    assert capsys.readouterr().err.startswith("offerpilot: ")


def test_a_method_loads_only_its_own_libraries():
    code = "import sys, offerpilot; offerpilot.impact.ab; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"lightgbm", "sklearn", "matplotlib", "scipy.stats", "scipy.optimize", "distributed"} & set(
        loaded
    )
