import numpy as np
import pytest

import sparkflow as sf
from tests.resources.tables.text.test_from_file import SAVED

TOKENS = ["route 66", "the", '"', ",", ". . .", "2020", "nan", "a\u00a0b", "\u0085", " ", "\ufeffa"]
VECTORS = {token: [place + 0.5, -2.0] for place, token in enumerate(TOKENS)}
TEXT = "".join(f"{token} {x} -2e0\n" for token, (x, _) in VECTORS.items())


def read(path, default=None):
    table = sf.HashTable.from_word_vectors(path, default)
    return {token: vector.tolist() for token, vector in table.to_dict().items()}


@pytest.mark.parametrize("header", ["", f"{len(TOKENS)} 2\n"])
@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_however_the_file_was_saved(write, save, header):
    assert read(write(save(header + TEXT))) == VECTORS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a\t1 2\nb  3\t4\n\n", {"a": [1, 2], "b": [3, 4]}),
        (";\r 1 2\n;\r} 3 4\n; 5 6\n", {";\r": [1, 2], ";\r}": [3, 4], ";": [5, 6]}),
        ("7 3\n8 4\n", {"7": [3], "8": [4]}),
        ("1 1\n8 4\n", {"8": [4]}),
        ("1 2\nroute 66 1 2\n", {"route 66": [1, 2]}),
        ("0 3\n", {}),
        ("a +1 .5\na 1 0.5\n", {"a": [1, 0.5]}),
    ],
)
def test_layouts(write, content, expected):
    assert read(write(content)) == expected


def test_the_default_answers_a_miss_and_may_give_the_type(write):
    path = write("a 0.1 2\n")
    found = sf.HashTable.from_word_vectors(path)[["a", "b"]]
    assert (found.dtype, found.mask.tolist()) == (np.float32, [[0, 0], [1, 1]])
    assert sf.HashTable.from_word_vectors(path, 0)["b"].tolist() == [0, 0]
    assert sf.HashTable.from_word_vectors(path, [1, 2])["b"].tolist() == [1, 2]
    assert read(path, np.zeros(2)) == {"a": [0.1, 2]}
    with pytest.raises(sf.SparkflowError, match="default_value has shape .3,.* 2 numbers"):
        read(path, np.zeros(3))


def test_a_long_file_keeps_its_rows_and_line_numbers(write):
    text = "".join(f"w{row} {row} 1\n" for row in range(10_000))
    assert read(write(text)) == {f"w{row}": [row, 1] for row in range(10_000)}
    with pytest.raises(sf.SparkflowError, match="line 10001: 'x'"):
        read(write(text + "last 1 x\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nb 1 2\nc 1", "line 3: .*a token and 2 numbers"),
        ("a 1\nb 1 2\nc 1 2", "line 1: .*a token and 2 numbers"),
        ("a 1 2\n1 2\nc 1 2", "line 2: .*a token and 2 numbers"),
        ("a 1 2\n 1 2\nc 1 2", "line 2: .*a token and 2 numbers"),
        ("a 1 x 3\nb 1 2 3\nc 1 2 3", "line 1: 'x' is not a number"),
        ("a 1 2\nb 1 1e99", "line 2: '1e99' does not fit float32"),
        ("3 2\na 1 2\nb 1 2", "line 1: .*3 rows.* 2"),
        ("2 2\na 1 2 3\nb 1 2 3", "line 1: .*2 numbers.* 3"),
        ("2 3\na 1 2\nb 1 2", "line 2: .*a token and 3 numbers"),
        ("a 1 2\nb 1 2\na 1 3", "line 3: .*'a' is also on line 1.*remove one$"),
        ("a 0,1 0,2\nb 0,3 0,4", "line 1: .*does not end in numbers"),
        ("a,1,2\nb,3,4", "line 1: .*from_file"),
        (b"1 1\na \x00\x00\x80\xbf", "line 2: .*0x80 is not valid utf-8"),
        ("\n", "is empty"),
    ],
)
def test_a_broken_file_is_refused(write, content, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(write(content))
    assert isinstance(caught.value, sf.SparkflowError)
