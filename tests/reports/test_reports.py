import json
import subprocess
import sys

import numpy as np
import pytest

from offerpilot import InputError
from offerpilot.reports import Check, Page, Result, Section
from offerpilot.reports.plots import new_figure
from offerpilot.reports.result import plain
from offerpilot.text import short_names
from tests.browser import read_reports

HOSTILE = r"<script>alert(1)</script>$\oops{$"
LONG = [f"spring_campaign_2027_business_upgrade_{n}_percent_off_for_returning_members_only" for n in range(8)]


def lines():
    figure, axes = new_figure()
    for slope, name in enumerate(short_names([*LONG[:7], HOSTILE])):
        axes.plot([0, 3_000_000], [0.016, 0.016 + slope * 1e-5], label=name)
    axes.set(xlabel="sessions since the campaign began, in the order of the log", ylabel="euros a point " * 4)
    return figure


def bars():
    figure, axes = new_figure()
    axes.barh(short_names(LONG), 10.0 ** np.arange(8), label="revenue", log=True)
    axes.set_xlabel("euros")
    axes.legend(fontsize=5)
    return figure


class Example(Result):
    def to_dict(self):
        return plain({"effect": np.float32(2), "low": np.nan, "offers": np.arange(2)})

    def page(self):
        table = [["offer", "arm", *"abcdefgh"], *([name, HOSTILE, *[1234.5] * 8] for name in LONG)]
        return Page(
            HOSTILE,
            "The offer earns 2 more.",
            about={"Log": HOSTILE, "Sessions": 3000},
            checks=[Check("Balance", True, "Even."), Check("Overlap", np.False_, "Too thin.")],
            notes=[HOSTILE],
            sections=[
                Section("Lines", figure=lines),
                Section("Bars", HOSTILE, table, bars, keys=2, highlight=[1]),
                Section("Long", table=table + table[1:] * 5),
            ],
        )


def test_a_report_is_readable_on_a_phone_and_a_laptop_and_keeps_text_as_text(tmp_path):
    Example().write_report(tmp_path / "r.html")
    [text] = read_reports(tmp_path / "r.html")
    parts = [HOSTILE, "earns 2 more", "Overlap: FAILED", "What was analysed", "Lines", "Balance: passed"]
    assert sorted(parts, key=text.index) == parts
    html = (tmp_path / "r.html").read_text()
    assert "<script" not in html and "mathdefault" not in html


def test_every_result_has_the_same_methods(tmp_path):
    result = Example()
    assert json.dumps(result.to_dict()) == '{"effect": 2.0, "low": null, "offers": [0, 1]}'
    assert result.to_pandas().to_dict("records") == [{"effect": 2.0, "low": None}]
    assert "Sessions: 3,000" in repr(result) and "and 18 more" in str(result)
    assert "<svg" in result._repr_html_() and "<body" not in result._repr_html_()
    with pytest.raises(InputError, match=r"must end in \.html"):
        result.report(tmp_path / "log.csv")


def test_results_import_nothing_heavy():
    script = "import sys, offerpilot.reports; print({'matplotlib', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_long_names_stay_distinct():
    names = [*LONG, "a" * 90, "a" * 91, "short"]
    short = short_names(names)
    assert len(set(short)) == len(names) and short[-1] == "short"
    assert all(f"_{n}_" in short[n] and len(short[n]) <= 40 for n in range(8))
