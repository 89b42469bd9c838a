import gzip

import pytest

import sparkflow as sf
from tests.resources.tables.text.test_options import needs


def tokens(path, **options):
    return sf.Vocabulary.from_file(path, column=0, **options).tokens.tolist()


def test_compression_and_quoting(write):
    assert needs(tokens, write(gzip.compress(b"a,1\nb,2\n")), compression="gzip") == ["a", "b"]
    assert needs(tokens, write('"\t1\nb\t2\n', "a.tsv"), quoting=False) == ['"', "b"]


def test_a_row_of_totals_is_not_a_token(write):
    path = write("word,count\nthe,50\nof,12\nTotal,62\n")
    with pytest.raises(sf.SparkflowError, match="line 4: 'Total'.*key_dtype=str"):
        tokens(path)
    assert tokens(path, key_dtype=str) == ["the", "of", "Total"]
