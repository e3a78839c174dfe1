"""Folders, Delta tables and workbooks give their true rows, or are refused."""

import gzip
import json
import struct
import uuid
from datetime import date, datetime

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import parquet

from offerpilot.errors import InputError
from offerpilot.tables import open_table, partitions


@pytest.fixture
def put(tmp_path):
    def write(name, content=b""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            parquet.write_table(pa.table(content), path)
        else:
            path.write_bytes(content)
        return path

    return write


def cells(source, name="x"):
    labels = open_table(source).read(labels=[name]).labels[name]
    return [[*labels.levels, None][code] for code in labels.codes]


@pytest.mark.parametrize("name", ["t.csv.zst", "t.csv.gz", "t.jsonl.zst", "t.jsonl.gz"])
def test_a_compressed_file_that_was_cut_short_is_refused(put, name):
    line = '{{"x": {}}}\n' if "json" in name else "{},1\n"
    text = "x,y\n" * ("csv" in name) + "".join(map(line.format, np.random.default_rng(0).random(150_000)))
    whole = (
        gzip.compress(text.encode(), 1) if "gz" in name else pa.compress(text.encode(), "zstd", asbytes=True)
    )
    assert open_table(put(name, whole)).read().rows == 150_000
    with pytest.raises(InputError, match=f"cannot read .*{name}"):
        open_table(put(name, whole[: len(whole) * 9 // 10])).read()


def test_a_folder_name_never_replaces_a_real_column(put, tmp_path):
    file = put("x=folder/day=1/t.parquet", {"x": ["own"]})
    assert cells(file) == cells(tmp_path) == ["own"] and cells(tmp_path, "day") == ["1"]


def test_parts_of_other_types_keep_their_ids_apart(put, tmp_path):
    (
        put("a.parquet", {"x": [2**62, 2**62 + 1]}),
        put("b.parquet", {"x": [7.0]}),
        put("c.parquet", {"x": ["007"]}),
    )
    assert cells(tmp_path) == [str(2**62), str(2**62 + 1), "7", "007"]
    put("d.parquet", {"x": [2.0**62]})
    with pytest.raises(InputError, match=r"'x' is exact in .*a\.parquet, but .*d\.parquet"):
        cells(tmp_path)


def test_uuids_in_parquet_read_as_text(put):
    key = uuid.UUID(int=2**127 + 5)
    assert cells(put("t.parquet", {"x": pa.array([key.bytes, None], pa.uuid())})) == [str(key), None]


def test_a_column_that_one_part_lacks_is_refused_if_it_is_used(put, tmp_path):
    put("a.parquet", {"x": [1], "y": [1]}), put("b.parquet", {"y": [2]})
    assert cells(tmp_path, "y") == ["1", "2"]
    with pytest.raises(InputError, match=r"b\.parquet has no column 'x'"):
        cells(tmp_path)


def test_times_may_not_be_dates_in_one_part_and_numbers_in_another(put, tmp_path):
    put("a.parquet", {"x": [date(2024, 1, 1)]}), put("b.parquet", {"x": [20240102]})
    with pytest.raises(InputError, match="mixes dates and numbers"):
        open_table(tmp_path).read(times=["x"])


@pytest.mark.parametrize("sparse", [False, True])
def test_json_lines_may_have_many_keys(put, sparse):
    rows = [{f"k{i}": i for i in ([row] if sparse else range(250))} for row in range(250)]
    table = open_table(put("t.jsonl", "\n".join(map(json.dumps, rows)).encode()))
    assert len(table.columns) == 250 and cells(table, "k249")[-1] == "249"


@pytest.mark.parametrize(
    ("suffix", "full", "empties"),
    [
        ("csv", b"x,y\n1,2\n", [b"", b"\n", b"x,y\n", b"other,names\n"]),
        ("csv.gz", gzip.compress(b"x,y\n1,2\n"), [b"", gzip.compress(b"")]),
        ("jsonl", b'{"x": 1}\n', [b"", b"\n"]),
        ("parquet", {"x": [1]}, [b"", {}, {"x": pa.array([], pa.string())}]),
    ],
)
def test_empty_parts_are_passed_over(put, tmp_path, suffix, full, empties):
    for i, content in enumerate([*empties, full]):
        put(f"{i}.{suffix}", content)
    assert cells(tmp_path) == ["1"] and [cells(part) for part in partitions(tmp_path)] == [["1"]]


@pytest.mark.parametrize(
    ("beside", "named", "cause"),
    [
        ("metadata/v1.metadata.json", "", "Iceberg"),
        ("metadata/v1.metadata.json", "data", "Iceberg"),
        (".hoodie/hoodie.properties", "", "Hudi"),
        ("data/_delta_log/0.json", "", "the Delta table data"),
        ("_delta_log/00000000000000000000.json", "", "cannot read the Delta table"),
        ("more.orc", "", r"mixes \.orc and Parquet"),
    ],
)
def test_a_table_format_that_cannot_be_read_is_refused(put, tmp_path, beside, named, cause):
    put("data/0.parquet", {"x": [1]}), put(beside, b"not known")
    with pytest.raises(InputError, match=cause):
        open_table(tmp_path / named)


def test_a_delta_table_gives_its_latest_version(tmp_path):
    for first in range(0, 100, 10):
        write_deltalake(tmp_path, pa.table({"x": range(first, first + 10)}), mode="append")
    assert cells(tmp_path) == list(map(str, range(100)))
    DeltaTable(tmp_path).optimize.compact()
    DeltaTable(tmp_path).delete("x = 7")
    write_deltalake(tmp_path, pa.table({"x": [100], "y": ["new"]}), mode="append", schema_mode="merge")
    assert sorted(map(int, cells(tmp_path))) == [x for x in range(101) if x != 7]
    assert cells(tmp_path, "y") == [None] * 99 + ["new"]
    assert sum(len(cells(part, "y")) for part in partitions(tmp_path)) == 100


def test_a_delta_table_may_rename_columns_and_mark_rows_deleted(put, tmp_path):
    """As Databricks writes by default. The log follows the Delta protocol, with an inline deletion vector."""
    size = put("0.parquet", {"col-1": range(6)}).stat().st_size
    # Its magic number, then one Roaring bitmap with one container of rows 1 and 4.
    vector = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 1, 4)
    z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(f">{len(vector) // 4}I", vector)
    inline = "".join(z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    features = ["deletionVectors", "columnMapping"]
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    schema = {
        "type": "struct",
        "fields": [{"name": "x", "type": "long", "nullable": True, "metadata": mapping}],
    }
    actions = {
        "protocol": {"minReaderVersion": 3, "minWriterVersion": 7}
        | {"readerFeatures": features, "writerFeatures": features},
        "metaData": {"id": str(uuid.UUID(int=1)), "format": {"provider": "parquet", "options": {}}}
        | {"schemaString": json.dumps(schema), "partitionColumns": []}
        | {"configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "1"}},
        "add": {"path": "0.parquet", "partitionValues": {}, "size": size, "modificationTime": 1}
        | {"dataChange": True, "stats": json.dumps({"numRecords": 6})}
        | {
            "deletionVector": {"storageType": "i", "pathOrInlineDv": inline}
            | {"sizeInBytes": len(vector), "cardinality": 2}
        },
    }
    put(f"_delta_log/{0:020}.json", "\n".join(json.dumps({k: v}) for k, v in actions.items()).encode())
    assert cells(tmp_path) == ["0", "2", "3", "5"]


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return f"{tmp_path}/book.xlsx"

    return write


def test_a_sheet_reads_as_finance_lays_it_out(workbook):
    rows = [["Sales in May"], [], [None, "id", "day", "x"], [None, 7, date(2024, 5, 2), 1.234], []]
    rows += [[None, "007", datetime(2024, 5, 3, 12), "$1,200"], [None, 8, None, None]]
    read = open_table(workbook(May=rows)).read(["x"], ["id"], ["day"])
    np.testing.assert_array_equal(read.numbers["x"], [1.234, 1200, np.nan])
    assert read.labels["id"].levels == ["007", "7", "8"]
    assert np.diff(read.times["day"])[0] == 36 * 3600


def test_one_of_several_sheets_must_be_named(workbook):
    path = workbook(May=[["x"], [1]], June=[["x"], [2]])
    assert cells(f"{path}#June") == cells(f"{path}#june") == ["2"]
    with pytest.raises(InputError, match=r"several sheets \(May, June\).*book\.xlsx#May"):
        open_table(path)
    with pytest.raises(InputError, match="no sheet 'July'"):
        open_table(f"{path}#July")


def test_a_sheet_of_notes_is_passed_over(workbook):
    assert cells(workbook(Notes=[["Read me"], ["From finance"]], May=[["x", "y"], [1, 2]])) == ["1"]


def test_what_a_spreadsheet_has_lost_is_refused(workbook):
    table = open_table(workbook(May=[["x", "id"], [1, 2862733747386119683], ["#DIV/0!", 2]]))
    with pytest.raises(InputError, match="row 2, column 'x': '#DIV/0!' is not a number"):
        table.read(["x"])
    with pytest.raises(InputError, match="rounded"):
        cells(table, "id")
