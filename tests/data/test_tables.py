"""Files as people save them give the clean file's rows, or a message that says how to fix them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flower_cl import SetupError
from flower_cl.core.limits import MAX_FILE_BYTES
from flower_cl.data.tables.files import Roles, read_file
from flower_cl.data.tables.formats import TableFormat
from flower_cl.data.tables.schema import infer_schema

CLEAN = """\
depth,crop,sampled,soil
1.5,maïs,2025-03-14,clay
,wheat,2025-01-02,sand
1200.25,,2025-11-30,clay
"""
ROWS = pd.DataFrame(
    {
        "depth": [1.5, np.nan, 1200.25],
        "crop": pd.Series(["maïs", "wheat", np.nan], dtype=object),
        "sampled": pd.to_datetime(["2025-03-14", "2025-01-02", "2025-11-30"]),
    }
)
BODY = CLEAN.partition("\n")[2]
SEMICOLONS = CLEAN.replace(",", ";")


def read(content=None, name="rows.csv", target="soil", **form):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    file = read_file(Path(name), TableFormat(**form), Roles(target), labeled=True)
    return file.rows(infer_schema([(file.cells, file.form)])).plain, file.labels.tolist()


def assert_clean(rows, labels):
    pd.testing.assert_frame_equal(rows, ROWS, check_dtype=False, check_column_type=False)
    assert labels == ["clay", "sand", "clay"]


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "Excel's line that states the separator": "sep=;\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "dashes under the header": CLEAN.replace("soil\n", "soil\n-,,-,\n"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "a separator at each line's end": CLEAN.replace("\n", ",\n"),
    "the target in capitals": CLEAN.replace("soil", " SOIL"),
    "month names": CLEAN.replace("2025-03-14", "14 Mar 2025"),
    "slashes": CLEAN.replace("2025-03-14", "14/03/2025").replace("2025-01-02", "02/01/2025"),
    **{
        f"{marker} for missing": CLEAN.replace("\n,", f"\n{marker},").replace(",,", f",{marker},")
        for marker in ("?", "NA", "n/a", "NULL", "NaN", "#N/A", "-")
    },
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_the_way_of_saving_changes_nothing(content):
    assert_clean(*read(content))


def test_a_row_of_totals_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="left out row 5, which holds totals"):
        assert_clean(*read(CLEAN + "Total,,,3\n"))
    assert read("loss,soil\ntotal,clay\npart,sand\ntotal,loam\n")[1] == ["clay", "sand", "loam"]


def test_a_title_above_two_columns_is_no_header():
    with pytest.warns(UserWarning, match="took row 2 as the header"):
        assert read("Survey,\ndepth,soil\n1.5,clay\n")[1] == ["clay"]


def test_a_title_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="took row 3 as the header"):
        assert_clean(*read("Soil survey 2025\n\n" + CLEAN))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_workbooks_and_parquet(suffix):
    table = ROWS.assign(soil=["clay", "sand", "clay"])
    getattr(table, "to_excel" if suffix == "xlsx" else "to_parquet")(f"rows.{suffix}", index=False)
    assert_clean(*read(name=f"rows.{suffix}"))


@pytest.mark.parametrize(
    ("content", "message", "fix"),
    [
        (BODY, "row 1 holds '1.5'.*header = false", {"names": [*ROWS, "soil"]}),
        ("Survey,2025 spring\n" + CLEAN, "row 2 has 4 cells.*skip_rows", {"skip_rows": 1}),
        (
            SEMICOLONS.replace(".", ","),
            "column 'depth', row 2: '1,5' is not a number.*decimal",
            {"decimal": ","},
        ),
        (CLEAN.replace("1200", '"1,200').replace(".25", '.25"'), "thousands", {"thousands": ","}),
        (CLEAN.encode("cp1252"), "encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
        (
            CLEAN.replace("\n,", "\npending,"),
            "column 'depth', row 3: 'pending' is not a number.*missing",
            {"missing": ["Pending"]},
        ),
    ],
    ids=[
        "no header",
        "wide title",
        "decimal commas",
        "thousands",
        "cp1252",
        "utf-16",
        "stray text",
    ],
)
def test_an_ambiguous_file_names_the_setting_that_resolves_it(content, message, fix):
    with pytest.raises(SetupError, match=f"rows.csv.*{message}"):
        read(content)
    assert_clean(*read(content, **fix))


def test_a_date_that_reads_both_ways_is_asked_about():
    content = "day,soil\n01/02/2025,clay\n03/04/2025,sand\n"
    with pytest.raises(SetupError, match=r"row 2: '01/02/2025' could start with.*dayfirst"):
        read(content)
    assert read(content, dayfirst=True)[0]["day"].dt.month.tolist() == [2, 4]
    assert read(content, dayfirst=False)[0]["day"].dt.month.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN + "1,rye\n", "row 5 has 2 cells"),
        (CLEAN.replace("crop", "depth"), "more than one column is called 'depth'"),
        (CLEAN.replace("soil", "soils"), "no target column 'soil'. Did you mean 'soils'"),
        (CLEAN.replace("clay", '"clay', 1), "row 2: a quote is never closed"),
    ],
)
def test_a_broken_file_is_named(content, message):
    with pytest.raises(SetupError, match=message):
        read(content)


def test_a_workbook_with_two_tables_asks_which():
    with pd.ExcelWriter("rows.xlsx") as book:
        ROWS.to_excel(book, sheet_name="old", index=False)
        ROWS.assign(soil=["clay", "sand", "clay"]).to_excel(book, sheet_name="new", index=False)
    with pytest.raises(SetupError, match=r"'old', 'new'. Choose one: sheet"):
        read(name="rows.xlsx")
    assert_clean(*read(name="rows.xlsx", sheet="new"))


def test_a_footer_with_no_label_is_left_out_and_counted():
    with pytest.warns(UserWarning, match="left out 2 of 5 rows, which have no label"):
        assert_clean(*read(CLEAN + "Total,,,\n1201.75,,,\n"))


def test_columns_that_differ_only_by_case_stay_apart():
    rows, labels = read("b,B,y\n1,2,1.0\n3,4,1\n", target="Y")
    assert rows.to_dict("list") == {"b": [1, 3], "B": [2, 4]}
    assert labels == [1, 1]


def read_sentences(lines, **form):
    Path("said.csv").write_text("\n".join(lines) + "\n")
    return read_file(Path("said.csv"), TableFormat(**form), Roles(), labeled=False).cells


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("place", [0, 1, 3, 150], ids=["first", "second", "last", "far down"])
def test_a_separator_inside_a_sentence_makes_no_second_column(separator, place):
    sentences = [f"Day {number} was dry" for number in range(max(place, 3))]
    sentences.insert(place, f"We stayed in{separator} it was cold")
    assert read_sentences(["text", *sentences]).to_dict("list") == {"text": sentences}
    assert read_sentences(sentences, names=["text"]).to_dict("list") == {"text": sentences}
    assert read_sentences(sentences, header=False)["column_1"].tolist() == sentences


@pytest.mark.parametrize(
    "sentences",
    [["Cold; wet.", "Warm; dry!"], ["a, b", "c; d | e", "f", "g,h,i"], ["Fine", "Cold; wet"]],
)
def test_many_separators_among_sentences(sentences):
    assert read_sentences(["text", *sentences])["text"].tolist() == sentences


def test_a_stated_separator_is_no_header():
    assert read_sentences(["sep=,", "text", "Cold; wet"]).to_dict() == {"text": {3: "Cold; wet"}}


def test_quoted_sentences_keep_their_commas_and_lines():
    lines = ["text", '"Cold, wet"', "Warm; dry", '"Two\n""long"" lines"']
    assert read_sentences(lines)["text"].tolist() == ["Cold, wet", "Warm; dry", 'Two\n"long" lines']


@pytest.mark.parametrize("last", ["Dry", '"Warm, dry"'])
def test_a_stray_quote_swallows_no_sentence(last):
    with pytest.raises(SetupError, match="row 3: a quote is never closed"):
        read_sentences(["text", "Fine", '"Cold', "Wet", last])


def test_a_file_past_the_limit_is_refused_unread():
    with Path("rows.csv").open("wb") as sparse:
        sparse.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(SetupError, match="past the limit"):
        read()


def test_numpy_files_are_read_and_never_unpickled():
    np.savez("rows.npz", X=np.eye(2), y=[3, 9])
    file = read_file(Path("rows.npz"), TableFormat(), Roles(), labeled=True)
    assert (file.cells.tolist(), file.labels.tolist()) == ([[1, 0], [0, 1]], [3, 9])
    np.save("rows.npy", np.array([{}], object))
    with pytest.raises(SetupError, match="plain arrays"):
        read_file(Path("rows.npy"), TableFormat(), Roles(), labeled=False)


def test_a_cell_may_be_a_long_document():
    document = "late delivery " * 20_000 + "again"
    assert read(f"text,soil\n{document},clay\nfine,sand\n")[0]["text"][0] == document
