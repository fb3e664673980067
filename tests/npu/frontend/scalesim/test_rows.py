import csv

import pytest

from gridbeat.errors import ModelError
from gridbeat.npu.baseline import baseline_cycles
from gridbeat.npu.frontend.scalesim.rows import MAX_ROWS, Row, read_rows

HEADER = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
BODY = "Conv #1,12,10,3,3,4,8,2,\nFC#2,1,1,1,1,64,10,1,\n"
CLEAN = HEADER + BODY
ROWS = [Row("Conv #1", 12, 10, 3, 3, 4, 8, 2), Row("FC#2", 1, 1, 1, 1, 64, 10, 1)]

SAVED_AS = {
    "byte order mark": "\ufeff" + CLEAN,
    "no header": "\ufeff" + BODY,
    "CR": CLEAN.replace("\n", "\r"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank and comma-only rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n \xa0\n"),
    "title rows": "My net, version 2\nExported,2024\n" + CLEAN.replace("FC#", "Classifier,,,\nFC#"),
    "a title of many cells": "Net,by,my,team\n" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "commas and tabs": CLEAN.replace(",", ",\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "non-breaking spaces": CLEAN.replace(",", "\xa0,\xa0"),
    "comments": "# a, b, c, d\n" + HEADER + "#Old,9,9,3,3,4,8,1,\n" + BODY.replace(",\n", " // was 5, 6\n"),
    "extra columns": CLEAN.replace(",\n", ",,note,110\n"),
    "no trailing comma": CLEAN.replace(",\n", "\n").rstrip(),
    "quotes": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "floats": CLEAN.replace(",12,", ",12.0,"),
    "a row of totals": CLEAN + "Total,13,11,4,4,68,18,3,",
    "a repeated header": CLEAN.replace("FC#", HEADER + "FC#"),
    "pandas's index": "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1], CLEAN.splitlines(), strict=True)),
    "that, read back and saved": "".join(
        f"{index},{line}\n" for index, line in zip([",Unnamed: 0", "0,0", "1,1"], CLEAN.splitlines(), strict=True)
    ),
    "a row of units": HEADER + ",px,px,px,px,n,n,px\n" + BODY,
    "the names as pandas's index": CLEAN.removeprefix("Layer name"),
    "a typing error in the header": CLEAN.replace("IFMAP Height", "IFMAP Width"),
}


def read(tmp_path, text):
    (tmp_path / "net.csv").write_bytes(text.encode())
    return read_rows(tmp_path / "net.csv")


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_files_rows(tmp_path, form):
    assert read(tmp_path, SAVED_AS[form])[0] == ROWS


@pytest.mark.parametrize("text", ["Layer,M,N,K,\nQK,5,6,7,", "QK,5,6,7", "Layer,M,N,K,a,b,c,d\nQK,5,6,7,1,1,1,1"])
def test_products_are_told_apart_by_their_columns(tmp_path, text):
    [row], _ = read(tmp_path, text)
    assert (row.output_shape, row.products) == ((5, 1, 6), 7)


@pytest.mark.parametrize(
    ("header", "shape"),
    [
        (HEADER.replace("Strides", "Stride height,Stride width"), (31, 16, 16)),
        ("", (31, 16, 16)),
        (HEADER, (31, 31, 16)),
    ],
)
def test_a_second_stride_is_the_one_across_unless_the_header_says_otherwise(tmp_path, header, shape):
    rows, _ = read(tmp_path, header + "c,33,33,3,3,8,16,1,2,\nd,33,33,3,3,8,16,2,")
    assert [row.output_shape for row in rows] == [shape, (16, 16, 16)]


def test_a_numbered_name_is_a_layer_and_a_row_that_is_commented_out_is_noted(tmp_path):
    rows, notes = read(tmp_path, HEADER + "#1 of 2\n#2 fc,1,1,1,1,64,10,1,\n# old,1,1,1,1,64,10,1,")
    assert [row.name for row in rows] == ["#2 fc"]
    assert notes == ["Ignored in net.csv: rows that are commented out (first on line 4)."]


def test_what_is_ignored_is_said(tmp_path):
    _, notes = read(tmp_path, HEADER + "a,5,5,3,3,2,6,1,2:4,\nb,5,5,3,3,2,6,1,8")
    assert "sparsity" in notes[0] and "line 2" in notes[0]
    assert "columns after stride" in notes[1] and "line 3" in notes[1]
    assert read(tmp_path, CLEAN)[1] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "c,12,10,3", "line 4: 'c' has 3 of 7 values"),
        (CLEAN + "c,12,,3,3,4,8,2", "line 4: width is ''"),
        (CLEAN + "c,12,10,3,3,4,8,0", "line 4: stride is '0'"),
        (CLEAN + "c,12,10,3,3,-4,8,1", "line 4: channels is '-4'"),
        (CLEAN + "c,H,W,R,S,4,8,1", "line 4: height is 'H'"),
        (CLEAN + "c;12;10;3;3;1.000;8;1", "line 4: channels is '1.000'"),
        (CLEAN + "c 12 10 3 3 4 8 1", "line 4"),
        (CLEAN + "c,2,2,3,3,4,8,1", "line 4: the 3x3 filter is larger"),
        (CLEAN + "c,9999999,9999999,1,1,4,8,1", "line 4: .* split the layer"),
        (HEADER + "c,#N/A,10,3,3,4,8,1\n" + BODY, "line 2: height is '#N/A'"),
        ("c,12,10,3,#REF!,4,8,1\n" + BODY, "line 2: this row and the first differ"),
        ("c,1x2,10,3,3,4,8,1\n" + BODY, "line 1"),
        ("c,12,10,3,3,4\n", "line 1: 'c' has 5 of 7"),
        ("Layer,M,N,K\nQK,1,024,64,64\n", "line 2: N is '024'"),
        ("Layer,M,K,N\nQK,5,6,7\n", "line 1: .* another order"),
        (CLEAN.replace("Channels, Num Filter", "Num Filter, Channels"), "line 1: .* another order"),
        (HEADER, "no layer"),
        ("", "no layer"),
        (BODY * MAX_ROWS, "at most 10,000 rows"),
    ],
    ids=lambda each: each[-24:],
)
def test_a_row_that_would_be_misread_gives_its_line(tmp_path, text, message):
    with pytest.raises(ModelError, match=f"net.csv.*{message}"):
        read(tmp_path, text)


def test_a_4x4x4_product_takes_ten_cycles_on_a_4x4_array():
    assert baseline_cycles("os", 4, 4, 4, 4, 4) == 10


def test_the_baseline_is_scalesims_count_plus_one_on_all_its_runs(data):
    runs = list(csv.DictReader((data / "scalesim/cycles.csv").read_text().splitlines()))
    assert len(runs) == 720
    for run in runs:
        names = "ifmap_h", "ifmap_w", "filter_h", "filter_w", "channels", "filters", "stride"
        row = Row("", *(int(run[name]) for name in names))
        down, across, filters = row.output_shape
        found = baseline_cycles(
            run["dataflow"], int(run["rows"]), int(run["cols"]), down * across, row.products, filters
        )
        assert found == int(run["total_cycles"]) + 1
