"""A message names the cell or the title that is at fault, and following its advice works."""

import ast
import re

import pytest

import sparkflow as sf

PRICES = {"tea": 2.5, "coffee": 3.0}


def refusal(path, default, **options):
    with pytest.raises(sf.SparkflowError) as caught:
        sf.HashTable.from_file(path, default, **options)
    return str(caught.value).partition(".csv")[2]


def advised(message):
    return {name: ast.literal_eval(text) for name, text in re.findall(r"(\w+)=(\w+)", message)}


@pytest.mark.parametrize("default", [0, 0.0])
@pytest.mark.parametrize("header", ["", "item,price\n"])
@pytest.mark.parametrize("rest", ["", "coffee,$3\n", "coffee,3\nmilk,1\n"])
@pytest.mark.parametrize("cell", ["$2.5", "2.5 €", "2.5%", "USD 2.5", "2.5kg"])
def test_an_amount_with_a_sign_or_a_unit(write, default, header, rest, cell):
    message = refusal(write(f"{header}tea,{cell}\n{rest}"), default)
    assert re.search(rf"line {1 + bool(header)}\b.*{re.escape(repr(cell))}.*number alone", message)
    assert advised(message) == {} and "cannot tell" not in message
    mended = write(f"{header}tea,2.5\n{rest.replace('$', '')}")
    assert sf.HashTable.from_file(mended, default)["tea"] == 2.5


@pytest.mark.parametrize("units", [",USD", "name,USD", "(name),($)", ",kg/m3"])
@pytest.mark.parametrize("options", [{}, {"header": True}, {"key": "item", "value": "price"}])
def test_a_row_of_units(write, units, options):
    lines = ["item,price", units, "tea,2.5", "coffee,3"]
    path = write("\n".join(lines))
    message = refusal(path, 0.0, **options)
    assert re.search(
        rf"line 2\b.*{re.escape(units.split(',')[1])}.*remove the line.*units", message
    )
    if advice := advised(message):
        assert sf.HashTable.from_file(path, 0.0, **options | advice).to_dict() == PRICES
    del lines[1]
    assert sf.HashTable.from_file(write("\n".join(lines)), 0.0, **options).to_dict() == PRICES


def test_a_row_of_units_is_not_offered_as_the_header_that_a_dict_default_needs(write):
    message = refusal(write("item,price,stock\n,USD,boxes\ntea,2.5,1\n"), {"stock": 0})
    assert "line 2" in message and "remove the line" in message and advised(message) == {}


@pytest.mark.parametrize("title", ["Carriers,\n", "Carriers,\n,\n", "Carriers,\nMay 2024,\n\n"])
@pytest.mark.parametrize(
    ("table", "default", "options", "expected"),
    [
        ("code,name\nUA,United\n", "", {}, {"UA": "United"}),
        ("code,name\nUA,United\n", None, {"header": True}, {"UA": "United"}),
        ("code,name\nUA,United\n", "", {"key": "code"}, {"UA": "United"}),
        ("code,planes\nUA,9\nAA,8\n", 0, {}, {"UA": 9, "AA": 8}),
        ("UA,9\nAA,8\n", 0, {}, {"UA": 9, "AA": 8}),
    ],
)
def test_a_title_in_the_first_cell(write, title, table, default, options, expected):
    path = write(title + table)
    message = refusal(path, default, **options)
    assert "line 1: 'Carriers,'" in message and "title" in message
    assert sf.HashTable.from_file(path, default, **options | advised(message)).to_dict() == expected


def test_a_title_above_a_vocabulary(write):
    path = write("Carriers,\ncode,name\nUA,United\n")
    with pytest.raises(sf.SparkflowError, match="title") as caught:
        sf.Vocabulary.from_file(path, column=0, header=True)
    advice = advised(str(caught.value).partition(".csv")[2])
    assert sf.Vocabulary.from_file(path, column=0, header=True, **advice).tokens.tolist() == ["UA"]


def test_a_first_row_with_one_cell_need_not_be_a_title(write):
    assert sf.HashTable.from_file(write("word,\na,1\n"), 0, header=True).to_dict() == {"a": 1}
    path = write("a,\nb,x\n")
    assert "set header to False" in refusal(path, "")
    assert sf.HashTable.from_file(path, "", header=False).to_dict() == {"a": "", "b": "x"}


def test_the_header_is_not_blamed_where_neither_answer_would_help(write):
    assert "line 2: 'cheap' is not a number" in refusal(write("k,v\ntea,cheap\n"), 0)
    assert "key= and value=" in refusal(write("a,b,c\nd,e,f\n"), "")


def test_an_integer_is_not_rounded(write):
    message = refusal(write("a,0.5\nb,16777217\n"), 0.0, value_dtype="float32")
    assert "line 2: '16777217'" in message
    assert "line 1" in refusal(write(f"a,{2**53 + 1}\nb,0.5\n"), 0)
    path = write("a,16777218\nb,16777217.0\n")
    assert sf.HashTable.from_file(path, 0.0, value_dtype="float32")["b"] == 2**24


@pytest.mark.parametrize("cell", ["about 2.5", "#DIV/0!", "\uff12"])
@pytest.mark.parametrize("options", [{}, {"header": True}])
def test_a_spoiled_number_is_not_taken_for_a_header_or_a_unit(write, cell, options):
    message = refusal(write(f"item,price\ntea,{cell}\ncoffee,3\nmilk,1\n"), 0.0, **options)
    assert repr(cell) in message and "units" not in message and "skip_lines" not in message


def test_a_row_of_totals(write):
    path = write("id,count\n1,50\n2,12\nTotal,62\n")
    assert re.search("line 4: 'Total'.*remove the line.*key_dtype=str", refusal(path, 0))
    assert sf.HashTable.from_file(path, 0, key_dtype=str)["Total"] == 62
    assert sf.HashTable.from_file(write("the,50\nof,12\ntotal,3\n"), 0)["total"] == 3
    assert sf.HashTable.from_file(write("a\nb\nc\ntotal\n", "a.txt"), -1)["total"] == 3


@pytest.mark.parametrize("value", ["name", sf.HashTable.LINE_NUMBER])
def test_a_total_in_a_column_that_is_not_read(write, value):
    path = write("id,name,count\n1,a,50\n2,b,12\nTotal,,62\n")
    assert "line 4: 'Total'" in refusal(path, None, key="id", value=value)
    assert len(sf.HashTable.from_file(path, None, key="id", value=value, key_dtype=str)) == 3


def test_a_first_row_whose_number_is_at_fault(write):
    assert "line 1: '\uff12' is not a number" in refusal(write("a,\uff12\nb,1\n"), 0)
    assert "fill in its empty cells" in refusal(write("a,\nb,1\nc,2\n"), 0)
