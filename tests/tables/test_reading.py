import contextlib
import gzip
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offerpilot.errors import InputError
from offerpilot.labels import label
from offerpilot.tables import open_table, partitions, parts, write_table

CLEAN = "id,offer,total spend\n9223372036854775807,0.5,0\n9223372036854775806,0.45,1234.5\n7,0.5,\n"
IDS = ["9223372036854775807", "9223372036854775806", "7"]
NAN = np.nan


@pytest.fixture
def csv(tmp_path):
    def write(text, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def texts(source, name="x"):
    labels = open_table(source).read(labels=[name]).labels[name]
    assert labels.levels == sorted(set(labels.levels)) and labels.codes.dtype == np.int32
    assert set(labels.codes) - {-1} == set(range(len(labels.levels)))
    return [[*labels.levels, None][code] for code in labels.codes]


def numbers(source, name="x"):
    return open_table(source).read(numbers=[name]).numbers[name]


def times(values, time_format=None):
    return open_table({"x": values}).read(times=["x"], time_format=time_format).times["x"]


def assert_clean(source):
    assert texts(source, "id") == IDS
    assert texts(source, "offer") == ["0.5", "0.45", "0.5"]
    np.testing.assert_array_equal(numbers(source, "total spend"), [0, 1234.5, NAN])


FORMS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "quotes and CR": "".join('"' + line.replace(",", '","') + '"\r' for line in CLEAN.splitlines()),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "title": "Sales, May\n\nfrom the shop\n" + CLEAN,
    "padded title": "Sales,,\nExported,2024-05-01,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "header spelling": CLEAN.replace("id,offer,total spend", " ID , Offer,Total_Spend"),
    "trailing zeros": CLEAN.replace("0.5,", "0.50,", 1).replace("\n7,", "\n7.0,"),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("spend,", "spend"),
    "index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("0.5,\n", "0.5,N/A\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_reads_as_the_clean_file(csv, form):
    assert_clean(csv(FORMS[form]))


def test_letter_case_is_ignored_in_words_but_not_in_letters_or_ids():
    typed = ["Gold", "gold", "GOLD", None, "gold", "Y", "y"]
    assert texts({"x": typed}) == ["gold", "gold", "gold", None, "gold", "Y", "y"]
    ids = [f"{letters}{i}" for i in range(600) for letters in ("aB", "Ab")]
    assert texts({"x": ids}) == ids


def test_every_kind_of_source_reads_alike(csv, tmp_path):
    columns = {"id": list(map(int, IDS)), "offer": [0.5, 0.45, 0.5], "total spend": [0, 1234.5, None]}
    frame = pl.DataFrame(columns, strict=False)
    frame.write_parquet(tmp_path / "it's [a]*.parquet")
    frame.write_ndjson(tmp_path / "t.jsonl")
    files = [
        tmp_path / "it's [a]*.parquet",
        tmp_path / "t.jsonl",
        csv(gzip.compress(CLEAN.encode()), "t.csv.gz"),
    ]
    for source in (columns, frame, frame.lazy(), pd.DataFrame(columns), pa.table(columns), *files):
        assert_clean(source)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("x,y\n1,2\n3,4\n5", "row 3 has fewer cells"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "row 2 has more cells"),
        ('x,y\n1,2\n3,"4\n5,6\n7,8\n', "row 2 opens a quotation"),
        ("x,y\n1,a\nabout 3,b\n", "row 2, column 'x': 'about 3' is not a number"),
        ('x,y\n"1,234",a\n', "decimals or thousands"),
        ("x;y\n12.000;a\n500;b\n", "decimals or thousands"),
        ("x,x\n1,2\n", "2 columns named 'x'"),
        ("xx,y\n1,2\n", "did you mean 'xx'"),
        ("x,y\n1,café\n".encode("cp1252"), "not UTF-8"),
        ("x,y\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_what_cannot_be_read_names_its_cause(csv, text, cause):
    with pytest.raises(InputError, match=cause):
        numbers(csv(text))


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl", "t.csv.gz", "t.xlsx"])
def test_a_broken_file_is_refused(csv, name):
    with pytest.raises(InputError, match=name):
        numbers(csv("x,y\n1,2\n", name))


@pytest.mark.parametrize(("separator", "last"), [(",", "29.99"), (";", "29,99"), (";", "29.99")])
def test_a_column_may_start_with_thousands_of_zeros(csv, monkeypatch, separator, last):
    monkeypatch.setattr(parts, "BATCH_ROWS", 2048)
    path = csv("x,y\n".replace(",", separator) + f"0{separator}a\n" * 30_000 + f"{last}{separator}b\n")
    assert numbers(path).sum() == 29.99
    assert texts(path, "y") == ["a"] * 30_000 + ["b"]


def test_a_folder_reads_in_natural_order_with_its_partition_columns(csv, tmp_path):
    csv("x,y\n10,a\n", "part=10/t.csv"), csv("Y;X\nb;2\n", "part=2/t.csv"), csv("", "_SUCCESS.csv")
    assert list(numbers(tmp_path)) == [2, 10]
    assert texts(tmp_path, "part") == ["2", "10"]
    assert [texts(part, "part") for part in partitions(tmp_path)] == [["2"], ["10"]]


def test_numbers_in_a_frame_are_not_copied():
    frame = pd.DataFrame({"x": [1.0, NAN]})
    assert np.shares_memory(numbers(frame), frame["x"].to_numpy())


def test_numbers_as_people_write_them():
    written = ["45%", "(3)", "TRUE", "no", " 1 200.5 ", "€7", "Inf", "NA", None]
    np.testing.assert_array_equal(numbers({"x": written}), [0.45, -3, 1, 0, 1200.5, 7, np.inf, NAN, NAN])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 1.0, "1.00", " 1 ", None, NAN], ["1"] * 4 + [None] * 2),
        (["007", "7", "12e3"], ["007", "7", "12e3"]),
        ([True, "TRUE", False], ["true", "true", "false"]),
        (np.array([0.4, NAN], np.float32), ["0.4", None]),
        ([Decimal("0.50")], ["0.5"]),
        (np.array([-100, 100, 10] * 99, np.int8), ["-100", "100", "10"] * 99),
        (pd.Categorical(["b", None], ["a", "b"]), ["b", None]),
        (pl.Series(["b", "a ", "b"]), ["b", "a", "b"]),
        (pl.Series(["a", "rare"] + ["a"] * 999), ["a", "rare"] + ["a"] * 999),
        (["S\u00e3o Paulo", "Sa\u0303o\u00a0Paulo"], ["S\u00e3o Paulo"] * 2),
        (["NA", "EU"], ["NA", "EU"]),
        (["NA", "1", "0"], [None, "1", "0"]),
        ([datetime(2024, 9, 30)], ["2024-09-30"]),
        ([None, None], [None, None]),
    ],
)
def test_labels(values, expected):
    assert texts({"x": values}) == expected


@given(st.lists(st.floats(), min_size=1) | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1))
def test_a_table_spells_a_value_as_the_service_does(values):
    assert texts({"x": values}) == [label(value) or None for value in values]


def test_ids_that_a_spreadsheet_rounded_are_refused(csv):
    with pytest.raises(InputError, match=r"row 2.*rounded"):
        texts(csv("x,y\n1,1\n2.86273E+18,2\n"))


@pytest.mark.parametrize(
    "written",
    [
        *("2024-09-30 13:05:00", "2024-09-30T13:05:00Z", "2024-09-30 15:05:00.000+02:00", "2024/09/30 13:05"),
        *("30/09/2024 13:05", "9/30/2024 1:05 PM", "30.09.24 13:05:00", "30-Sep-2024 13:05"),
        *("September 30th, 2024 1:05pm", "Mon, 30 Sep 2024 09:05:00 -0400", "2024-09-30 13:05:00 UTC"),
        pd.Timestamp("2024-09-30 09:05", tz="America/Toronto"),
    ],
)
def test_spellings_of_one_instant(written):
    np.testing.assert_array_equal(
        times([written, None]), [datetime(2024, 9, 30, 13, 5, tzinfo=UTC).timestamp(), NAN]
    )


@pytest.mark.parametrize(
    "periods",
    [
        ["9", "10"],
        ["30.09.24", "01.10.24"],
        ["week 9", "week 10"],
        ["2023Q4", "Q1 2024"],
        ["Q42020", "Q12021"],
        ["W522020", "W12021"],
        ["Dec 2023", "January 2024"],
        ["2023-12", "2024-01"],
        ["2024-W09", "2024-W10"],
        ["02/01/2024", "01/02/2024", "13/02/2024"],
        ["01/02/2024", "02/01/2024", "02/13/2024"],
        [date(2023, 12, 31), date(2024, 1, 1)],
        pd.period_range("2023-11", periods=3, freq="M").to_series(),
    ],
)
def test_periods_keep_their_order(periods):
    assert (np.diff(times(periods)) > 0).all()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["02/09/2024", "03/09/2024"], "day or the month"),
        (["24-09-30", "24-10-01"], "no clear year"),
        (["Sep 30", "Oct 01"], "no clear year"),
        (["Jan 05", "Jan 12", "Feb 02"], "no clear year"),
        (["spring", "autumn"], "no clear order"),
        (["13/01/2024", "01/13/2024"], "no clear order"),
        (["2024-01-01", "soon"], "row 2"),
    ],
)
def test_times_are_not_guessed(values, cause):
    with pytest.raises(InputError, match=cause):
        times(values)


def test_a_format_settles_the_order():
    assert np.diff(times(["02/09/2024", "03/09/2024"], "%d/%m/%Y")) == 86_400
    with pytest.raises(InputError, match="does not fit"):
        times(["2024"], "%d/%m/%Y")


def test_written_text_is_no_formula_in_a_spreadsheet(tmp_path):
    columns = {"x": ["=1+1", "@a", "-5", 'a,"b"'], "n": np.array([-1.5, NAN, 2, 3])}
    for name, expected in [("t.csv", ["'=1+1", "'@a", "-5", 'a,"b"']), ("t.parquet", columns["x"])]:
        write_table(tmp_path / name, columns)
        assert texts(tmp_path / name) == expected
        np.testing.assert_array_equal(numbers(tmp_path / name, "n"), columns["n"])


@pytest.mark.parametrize("batch", [2, 1000])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["1,788", "950", "3", "12.5"], [1788, 950, 3, 12.5]),
        (["1,788", "950", "3", "1,234,567"], [1788, 950, 3, 1234567]),
        (["1,788", "950", "3", "12,5"], [1.788, 950, 3, 12.5]),
        (["1.788", "950", "3", "1.200,5"], [1788, 950, 3, 1200.5]),
        (["1.788", "950", "3", "4"], [1.788, 950, 3, 4]),
        (["1,788", "2,500", "3", "4"], "row 1.*decimals or thousands"),
        (["1.5", "950", "3", "4,5"], "row 4.*another decimal mark than '1.5' in row 1"),
    ],
)
def test_a_column_is_read_on_its_own_evidence(csv, monkeypatch, batch, written, expected):
    monkeypatch.setattr(parts, "BATCH_ROWS", batch)
    for stray in ("1,2", "1.2"):
        notes = [stray, "a", "b", "c"]
        path = csv("x,note\n" + "".join(f'"{x}","{note}"\n' for x, note in zip(written, notes, strict=True)))
        if isinstance(expected, str):
            with pytest.raises(InputError, match=expected):
                numbers(path)
        else:
            assert list(numbers(path)) == expected


def test_other_columns_confirm_thousands_or_raise_a_doubt_but_never_make_decimals(csv):
    assert list(numbers(csv("x\ty\n1,788\t0.5\n950\t0.45\n"))) == [1788, 950]
    assert list(numbers(csv("x;y\n1.788;0,5\n950;0,45\n"))) == [1788, 950]
    with pytest.raises(InputError, match="decimals or thousands"):
        numbers(csv("x\ty\n1,788\t0,5\n950\t0,45\n"))
    with pytest.raises(InputError, match="decimals or thousands"):
        numbers(csv("x\ty\n12.000\t0,5\n5\t0,45\n"))


@pytest.mark.parametrize(("prefix", "count"), [("Q", 4), ("H", 2), ("W", 52), ("", 12)])
@pytest.mark.parametrize(
    "layout", ["{0}{1}", "{0:02}{1}", "{0}{2}", "{0}.{1}", "{0}.{2}", "{0}-{1}", "{1}{0}", "{1}.{0}"]
)
def test_periods_are_put_in_their_true_order_or_refused(prefix, count, layout):
    periods = [prefix + layout.format(i + 1, year, year % 100) for year in (2020, 2021) for i in range(count)]
    for spelt in (periods, texts({"x": periods})):  # Panels order their labels.
        with contextlib.suppress(InputError):
            assert (np.diff(times(spelt)) > 0).all()


@pytest.mark.parametrize(
    "days", [[30012024, 1022024], [300124, 10224], [12312023, 1012024], [12.2023, 1.2024]]
)
def test_numbers_with_the_year_last_are_refused(days):
    with pytest.raises(InputError, match="not in the order of time"):
        times(days)


@pytest.mark.parametrize(
    "counts",
    [
        *(range(1, 400), range(1990, 2030), range(41_950, 42_050), range(0, 1000, 7), np.arange(1, 9) / 4),
        *([201911, 201912, 202011, 202012], [20200131, 20200229, 20200430], [20204, 20211], [2020.5, 2021]),
    ],
)
def test_numbers_in_the_order_of_time_are_kept(counts):
    assert list(times(list(counts))) == list(counts)


def test_an_arm_called_none_survives_among_numbers():
    assert texts({"x": ["10", "None", "20", "NA"]}) == ["10", "None", "20", None]
    assert open_table({"x": ["10", "n/a"]}).read(labels=["x"], named="N/A").labels["x"].levels == [
        "10",
        "n/a",
    ]


def test_a_huge_cell_does_not_hide_the_table(csv):
    assert list(numbers(csv("x,y\n" + "".join(f'{i},"{"a" * 200_000}"\n' for i in range(3))))) == [0, 1, 2]
