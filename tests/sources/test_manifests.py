import csv
import json
import tempfile
import tracemalloc
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from likelens.errors import InvalidInput
from likelens.sources.manifests import Manifest, Row, is_manifest


def read(content, name="items.csv"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(Manifest(path).rows())


def column(*cells, delimiter=","):
    lines = [f"path{delimiter}value", *(f'a.jpg{delimiter}"{cell}"' for cell in cells)]
    return [row.metadata.get("value") for row in read("\n".join(lines))]


def json_lines(*objects):
    return read("\n".join(map(json.dumps, objects)), "items.jsonl")


def test_suffixes():
    assert all(is_manifest(Path(name)) for name in ("a.csv", "a.TSV", "a.jsonl", "a.xlsx"))
    assert not any(is_manifest(Path(name)) for name in ("a.jpg", "csv"))


def test_rows(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/items.csv").write_text(
        "path,url,id,label,price\n"
        "img\\a.jpg,,007,12,5\n"
        ",https://shop.example/b.jpg?v=1,,,\n"
        "/photos/c.jpg,https://shop.example/c,,,\n"
        "file:///photos/d%20e.jpg\n"
    )
    monkeypatch.chdir(tmp_path)
    url = "https://shop.example/b.jpg?v=1"
    assert list(Manifest(Path("shop/items.csv")).rows()) == [
        Row(2, tmp_path / "shop/img/a.jpg", "img/a.jpg", None, "007", "12", {"price": 5}, None),
        Row(3, None, url, url, None, None, {}, None),
        Row(4, Path("/photos/c.jpg"), "/photos/c.jpg", None, None, None, {"url": "https://shop.example/c"}, None),
        Row(5, Path("/photos/d e.jpg"), "file:///photos/d%20e.jpg", None, None, None, {}, None),
    ]


@pytest.mark.parametrize(
    "content",
    [
        "path,id,price\na.jpg,007,12.5\n",
        "\ufeffPath;ID;Price\r\na.jpg;007;12,50\r\n",
        "path\tid\tprice\ra.jpg\t007\t12.5",
        "Spring catalogue, 2024;;\n;;\npath;id;price\n\n;;\na.jpg;007;12,50 €\n",
        'sep=,\n path , id , price ,,\n a.jpg , "007", 12.5 ,,\n',
        ',path,id,price\n0,a.jpg,="007",12.5\n',
        "path,id,price\na.jpg,007,12.5\npath,id,price\n",
    ],
)
def test_as_people_save_them(content):
    assert [(row.written, row.id, row.metadata) for row in read(content)] == [("a.jpg", "007", {"price": 12.5})]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "0", "+3"], [1, -2, 0, 3]),
        (["$1,234.50", "US$ 5", "(3.25)", "-$2", ".5"], [1234.5, 5, -3.25, -2, 0.5]),
        (["1.234,50 €", "1.200", "1\u00a0000,5", "0,125"], [1234.5, 1200, 1000.5, 0.125]),
        (["CHF 1'200.50", "₹1,23,456", "1.5e-03", "15%"], [1200.5, 123456, 0.0015, 0.15]),
        (["1,234", "1.234"], [1234, 1.234]),
        (["9.5", "n/a", "-", "#VALUE!", "", "NaN"], [9.5, None, None, None, None, None]),
        (["9.5", "12", "on request", "from 20"], [9.5, 12, "on request", "from 20"]),
        (["TRUE", "no", "Yes"], [True, False, True]),
        (["25/12/2024", "01/02/2024"], ["2024-12-25", "2024-02-01"]),
        (["12/25/24", "1/2/2024 1:05 PM"], ["2024-12-25", "2024-01-02T13:05:00"]),
        (["01.02.2024", "2024/2/1", "1 Feb 2024", "February 1, 2024"], ["2024-02-01"] * 4),
        (["2024-02-01 08:30", "2024-02-01T00:30:00+01:00"], ["2024-02-01T08:30:00", "2024-01-31T23:30:00Z"]),
    ],
)
def test_column_types(cells, expected):
    values = column(*cells)
    assert values == expected
    assert list(map(type, values)) == list(map(type, expected))


@pytest.mark.parametrize(
    "cells",
    [
        ["12", "13", "007"],
        ["12", "13", "A14"],
        ["12", "12E3"],
        ["1.2", "1.10", "1.2.10"],
        ["12345678901234567890"],
        ["+4930123456"],
        ["NO", "NA", "SE", "DK"],
        ["S", "M", "38"],
        ["2024-02-30"],
    ],
)
def test_codes_and_words_stay_text(cells):
    assert column(*cells) == cells


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["05/05/2024", "01/02/2024"], ",", "line 3: '01/02/2024' in column 'value' .* YYYY-MM-DD"),
        (["25/12/2024", "12/25/2024", "01/02/2024"], ",", "line 4: '01/02/2024'"),
        (["5", "1.234"], ";", "line 3: '1.234' .* 1.234 or 1234.* thousands separators"),
        (["1,234"], "\t", "line 2: '1,234'"),
    ],
)
def test_ambiguous_column_stops(cells, delimiter, message):
    with pytest.raises(InvalidInput, match=message):
        column(*cells, delimiter=delimiter)


def test_the_rest_of_the_file_settles_a_column():
    assert read("path\tprice\tstock\na.jpg\t9,50\t1.200")[0].metadata == {"price": 9.5, "stock": 1200}
    assert column("1,234", delimiter=";") == [1.234]


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_prices_read_back_in_any_convention(cents, marks):
    written = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    assert column(*written, delimiter=";") == [amount / 100 for amount in cents]


@given(
    st.lists(st.dates(date(1900, 1, 1), date(2100, 1, 1)), max_size=5),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%Y"]),
)
def test_dates_read_back_in_any_convention(days, layout):
    days = [*days, date(2024, 12, 25)]
    assert column(*(day.strftime(layout) for day in days)) == [day.isoformat() for day in days]


@given(st.text('path,;"\n\r 01./-€\0{}:', max_size=60), st.sampled_from(["items.csv", "items.jsonl"]))
def test_any_text_gives_rows_or_a_named_error(text, name):
    try:
        rows = read("path,value\n" + text, name)
    except InvalidInput:
        return
    assert all([bool(row.path), bool(row.url), bool(row.problem)].count(True) == 1 for row in rows)


def test_bad_rows_fail_alone():
    rows = read('path,id,note\na.jpg,1,"two\nlines"\nb.jpg,1\n,2\nc.jpg,3,x,y\nC:\\d.jpg,4\ne.jpg,5\n')
    assert [row.problem and row.problem.split(". ")[0] for row in rows] == [
        None,
        "Line 4: the id '1' is repeated from line 2",
        "Line 5: it has no path or url",
        "Line 6: it has more values than the header has columns",
        "Line 7: 'C:/d.jpg' is on a Windows drive, which this machine lacks",
        None,
    ]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "items.csv", "no column is named 'path' or 'url'"),
        ("picture,id\na.jpg,1", "items.csv", "no column is named 'path' or 'url'"),
        ("path,Price,price\na.jpg,1,2", "items.csv", "two columns are named 'price'"),
        ('path,note\na.jpg,"open\nb.jpg,x', "items.csv", "line 2 .* Close each quote"),
        ("path\ncafé.jpg".encode("cp1252"), "items.csv", "Save it as UTF-8"),
        ("path\na.jpg".encode("utf-16"), "items.tsv", "Save it as UTF-8"),
        ("path\na.jpg", "items.xlsx", "cannot read the workbook"),
        ("path\na.jpg", "items.xls", "must end in"),
    ],
)
def test_faults_of_the_whole_file(content, name, message):
    with pytest.raises(InvalidInput, match=message):
        read(content, name)


def test_missing_file(tmp_path):
    with pytest.raises(InvalidInput, match="cannot read the file"):
        next(Manifest(tmp_path / "missing.csv").rows())


def test_json_lines():
    first, second = json_lines(
        {"Path": "a.jpg", "id": 7, "label": 3.0, "sku": "123", "price": "9.50", "tags": ["x"], "size": float("nan")},
        {"url": "http://shop.example/b", "metadata": {"inStock": True, "price": 4}},
    )
    assert (first.id, first.label, first.metadata) == ("7", "3", {"sku": "123", "price": 9.5, "tags": ["x"]})
    assert (second.url, second.metadata) == ("http://shop.example/b", {"inStock": True, "price": 4})


def test_bad_json_lines_fail_alone():
    lines = ["{oops", "", "[1]", '{"path": ["a"]}', '{"path": "\\ud800"}', '{"path": "a.jpg"}']
    rows = read("\n".join(lines), "items.jsonl")
    assert [(row.line, bool(row.problem)) for row in rows] == [(1, True), (3, True), (4, True), (5, True), (6, False)]


def test_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet()
    sheet.append(["Catalogue"])
    sheet.append(["Path", "ID", "Label", "Price", "Added", "Sale"])
    sheet.append(["a.jpg", 7, 12, 9.5, date(2024, 2, 1), True])
    sheet.append([])
    sheet.append(["b.jpg", "008", "tea", "#N/A", datetime(2024, 2, 1, 8, 30), False])
    sheet["B3"].number_format = "000"
    workbook.save(tmp_path / "items.xlsx")
    assert [(row.line, row.id, row.label, row.metadata) for row in Manifest(tmp_path / "items.xlsx").rows()] == [
        (3, "007", "12", {"price": 9.5, "added": "2024-02-01", "sale": True}),
        (5, "008", "tea", {"added": "2024-02-01T08:30:00", "sale": False}),
    ]


def test_rows_are_not_held_in_memory(tmp_path):
    with (tmp_path / "items.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("url", "id"), *(("http://a.example/", f"{n:01000}") for n in range(5000))])
    tracemalloc.start()
    count = sum(not row.problem for row in Manifest(tmp_path / "items.csv").rows())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 5000
    assert peak < 1_000_000
