"""Every command reads from S3 and Azure, and writes there, against local mocks."""

import json
import multiprocessing
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import parquet

import offerpilot
from offerpilot import lake
from offerpilot.cli import main
from offerpilot.errors import InputError
from offerpilot.files import exists, read_bytes
from offerpilot.tables import open_table, write_table
from offerpilot.tables import parquet as parquet_files
from tests.tables import mocks


@pytest.fixture(scope="module", params=["s3", "az"])
def cloud(request, tmp_path_factory):
    if request.param == "az" and not shutil.which("azurite-blob"):
        pytest.skip("needs Azurite on the path: npm install --global azurite")
    mock = mocks.moto() if request.param == "s3" else mocks.azurite(tmp_path_factory.mktemp("azurite"))
    with mock as settings, pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        yield request.param, settings


@pytest.fixture
def root(cloud, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return f"{cloud[0]}://{mocks.CONTAINER}/{tmp_path.name}"


def upload(folder, url):
    for file in filter(Path.is_file, Path(folder).rglob("*")):
        lake.upload(file, f"{url}/{file.relative_to(folder)}")


def numbers(source, name="x"):
    return list(open_table(source).read(numbers=[name]).numbers[name])


def test_every_format_reads_as_it_does_on_disk(root):
    frame = pd.DataFrame({"x": [1.5, 2, 3], "y": ["a", "b", "c"]})
    frame.to_csv("t.csv"), frame.to_csv("t.csv.gz"), frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True), frame.to_excel("t.xlsx", sheet_name="May 1")
    upload(".", root)
    for name in ("t.csv", "t.csv.gz", "t.parquet", "t.jsonl", "t.xlsx#May 1"):
        assert numbers(f"{root}/{name}") == [1.5, 2, 3]
    assert numbers(Path(root, "t.csv")) == [1.5, 2, 3]
    if root.startswith("az"):
        assert (
            numbers(root.replace("az://lake", "abfss://lake@airline.dfs.core.windows.net") + "/t.csv")[0]
            == 1.5
        )


def test_only_the_wanted_columns_of_a_folder_are_fetched(root, monkeypatch):
    monkeypatch.setattr(parquet_files, "DOWNLOAD_ROWS", 50_000)
    noise = np.random.default_rng(0).random(100_000)
    for day in (2, 10):
        Path(f"log/day={day}").mkdir(parents=True)
        table = pa.table({"noise": noise, "x": np.arange(100_000) // 1000, "more": noise})
        parquet.write_table(table, f"log/day={day}/0.parquet", row_group_size=40_000)
    Path("log/_SUCCESS").touch(), Path("log/empty.parquet").touch()
    upload(".", root)
    fetched, download = [], lake.download
    monkeypatch.setattr(lake, "download", lambda *call: (fetched.extend(call[2]), download(*call)))
    read = open_table(f"{root}/log/").read(numbers=["x", "day"]).numbers
    np.testing.assert_array_equal(read["x"], np.tile(np.arange(100_000) // 1000, 2))
    np.testing.assert_array_equal(read["day"], np.repeat([2, 10], 100_000))
    assert sum(end - start for start, end in fetched) < noise.nbytes / 2


def test_a_delta_table_gives_only_its_live_rows(root):
    for first in (0, 10, 20):
        rows = pa.table({"x": range(first, first + 10), "route": ["a b", "c/d"] * 5})
        write_deltalake("delta", rows, mode="append", partition_by="route")
    table = DeltaTable("delta")
    table.optimize.compact()
    table.create_checkpoint()
    table.delete("x = 7")
    upload(".", root)
    assert sorted(numbers(f"{root}/delta")) == [x for x in range(30) if x != 7]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert len(pool.apply_async(numbers, [f"{root}/delta"]).get(timeout=60)) == 29
    with pytest.raises(InputError, match="part of a table in Delta format"):
        open_table(f"{root}/delta/route=a%20b")


def test_a_command_that_writes_to_the_lake_exits_quietly(root):
    command = [sys.executable, "-m", "offerpilot", "impact", "sample", "bonus", "--out", f"{root}/bonus.csv"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_a_campaign_is_drafted_trained_and_evaluated_in_the_lake(root, capsys):
    log, campaign, model = f"{root}/log.parquet", f"{root}/campaign.toml", f"{root}/model"
    write_table(log, offerpilot.sample_log("points", 600, 0))
    assert main(["init", log, "--list-price", "0.03", "--out", campaign]) == 0
    assert main(["init", log, "--out", campaign]) == 2
    assert main(["train", campaign, log, "--out", model, "--json"]) == 0
    trained = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert offerpilot.load_model(model).version == trained["model_version"]
    assert main(["evaluate", campaign, log, "--policy", "uniform", "--report", f"{root}/report.html"]) == 0
    assert b"<svg" in read_bytes(f"{root}/report.html")
    assert main(["evaluate", campaign, log, "--report", log]) == 2
    assert "would replace the input" in capsys.readouterr().err
    assert main(["serve", model]) == 2 and "--data-dir" in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_dask_workers_read_their_parts_from_the_lake(root):
    members = pd.DataFrame(offerpilot.impact.sample("loyalty", 2000))
    write_table(f"{root}/members/0.parquet", dict(members[:1200].items()))
    write_table(f"{root}/members/1.parquet", dict(members[1200:].items()))
    options = {"treatment": "joined", "outcome": "spend", "covariates": ["age", "flights", "past_spend"]}
    here = offerpilot.impact.match(members, **options)
    there = offerpilot.impact.match(
        f"{root}/members", **options, scheduler="local:1", out=f"{root}/scores.csv"
    )
    assert there.to_dict()["effect"] == pytest.approx(here.to_dict()["effect"])
    assert open_table(f"{root}/scores.csv").read().rows == 2000


def test_an_archive_copied_to_the_lake_reads_as_it_does_on_disk(root):
    archive = Path(__file__).parents[1] / "fixtures/format1/archive"
    upload(archive, f"{root}/archive")
    there, here = (open_table(place).where("settled") for place in (f"{root}/archive", archive))
    assert numbers(there, "revenue") == numbers(here, "revenue") != []


def test_what_is_absent_is_named(root):
    elsewhere = root.replace("//lake/", "//nowhere/")
    with pytest.raises(InputError, match="'nowhere' does not exist"):
        open_table(f"{elsewhere}/t.csv")
    with pytest.raises(InputError, match=r"cannot write .*'nowhere' does not exist"):
        write_table(f"{elsewhere}/t.csv", {"x": [1]})
    with pytest.raises(InputError, match=r"absent\.csv: it does not exist"):
        open_table(f"{root}/absent.csv")
    with pytest.raises(InputError, match=r"holds no model\.json"):
        offerpilot.load_model(root)
    assert not exists(f"{root}/absent.csv")


def test_a_wrong_key_is_named_and_not_shown(cloud, root, monkeypatch, request):
    scheme, settings = cloud
    write_table(f"{root}/t.csv", {"x": [1]})
    wrong = mocks.azure_key()
    if scheme == "az":
        name = "AZURE_STORAGE_CONNECTION_STRING"
        monkeypatch.setenv(name, re.sub("AccountKey=[^;]*", f"AccountKey={wrong}", settings[name]))
    else:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", wrong)

        def check_keys_after(calls):
            url = f"{settings['AWS_ENDPOINT_URL']}/moto-api/reset-auth"
            urlopen(Request(url, calls, {"Content-Type": "text/plain"})).close()

        check_keys_after(b"0")
        request.addfinalizer(lambda: check_keys_after(b"inf"))
    for use in (open_table, offerpilot.load_model, lambda url: write_table(url, {"x": [1]})):
        with pytest.raises(InputError, match="credentials are missing, wrong") as refusal:
            use(f"{root}/t.csv")
        assert wrong not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    ["s3://me:hunter22@lake/t.csv", "az://lake/t.csv?sig=hunter22", "ftp://me:hunter22@127.0.0.1/t.csv"],
)
def test_a_url_with_a_secret_is_refused_without_showing_it(url, capsys):
    assert main(["init", url]) == 2
    assert "hunter22" not in (error := capsys.readouterr().err) and "URL" in error


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    for module in ("fsspec", "deltalake", "python_calamine"):
        monkeypatch.setitem(sys.modules, module, None)
    lake._store.cache_clear()
    (tmp_path / "_delta_log").mkdir(), (tmp_path / "_delta_log/0.json").touch(), (tmp_path / "t.xlsx").touch()
    for source in ("s3://lake/t.csv", tmp_path, tmp_path / "t.xlsx"):
        with pytest.raises(InputError, match=r'pip install "offerpilot\[lake\]"'):
            open_table(source)
