import subprocess
import sys
import time

import pytest

from offerpilot import progress
from offerpilot.cli import main
from offerpilot.files import atomic_write, remove_drafts
from offerpilot.text import format_table, number


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "new" / "out.txt"
    with atomic_write(path) as draft:
        draft.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_killed_write_leaves_only_a_hidden_draft(tmp_path):
    script = """
import os
from offerpilot.cli import main
from offerpilot.files import atomic_write
with atomic_write("out.txt") as draft:
    draft.write_text("half")
    os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert [file.name[0] for file in tmp_path.iterdir()] == ["."]
    remove_drafts(tmp_path, older_than=-1)
    assert not list(tmp_path.iterdir())


def test_progress_shows_only_for_slow_work(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 60)
    with progress.progress("Quick", 2) as bar:
        bar.update()
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.progress("Slow"):
        shown = next(err for _ in range(3000) if (err := time.sleep(0.01) or capsys.readouterr().err))
    assert shown.startswith("Slow") and "\r" not in shown


def test_figures_and_tables_are_readable():
    figures = [0.0152923, 11.375, 1234567.8, 100.0, -0.0, 12_000, 3e-9, None]
    assert list(map(number, figures)) == [
        "0.015292",
        "11.375",
        "1,234,568",
        "100",
        "0",
        "12,000",
        "3e-09",
        "n/a",
    ]
    assert format_table([["offer", "n"], ["a\nb", 1000]]) == "offer      n\na\\nb   1,000"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate c.toml log.csv --report log.csv", "replace the input"),
        ("sweep c.toml log.csv --report ./logs/../c.toml", "replace the input"),
        ("train c.toml log.csv --out log.csv", "replace the input"),
        ("init log.csv --out link.csv", "replace the input"),
        ("simulate --model model --log log.csv --write-log hard.csv", "replace the input"),
        ("impact ab book.xlsx#May --group g --control a --outcome y --report book.xlsx", "replace the input"),
        ("impact match logs --treatment t --outcome y --covariates x --out logs/new.csv", "become part of"),
        ("sidecar model --archive s3://lake/archive", "not a URL"),
    ],
)
def test_no_output_overwrites_an_input(command, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    files = [tmp_path / name for name in ("c.toml", "log.csv", "book.xlsx", "logs/0.csv")]
    for file in files:
        file.write_text("kept")
    (tmp_path / "link.csv").symlink_to("log.csv"), (tmp_path / "hard.csv").hardlink_to("log.csv")
    assert main(command.split()) == 2 and cause in capsys.readouterr().err
    assert {file.read_text() for file in files} == {"kept"}
