import pytest

import sparkflow as sf
from tests.examples.test_text_examples import load
from tests.verbs.write import tally


@pytest.mark.once
def test_the_service_is_asked_once_for_each_customer(spark, monkeypatch, tmp_path, capsys):
    main = load("enrich_from_service", monkeypatch).main

    def run(rows):
        main(["--rows", str(rows), "--rate", "50", "--output", str(tmp_path)])
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    bad, first = [7, 13, 21, 57], run(60)
    assert first[:5] == [
        "Succeeded",
        f"56 good rows, with {sum(range(60)) - sum(bad):,} of credit",
        "1 bad rows with JSONDecodeError",
        "1 bad rows with TimeoutError",
        "2 bad rows with UnknownCustomerError",
    ]
    assert first[6].startswith("68 calls for 60 rows")
    assert first[7:10] == [
        "8 of them retries",
        "12 of them failed",
        "68 requests came, 0 over the limit",
    ]
    assert tally.column(tmp_path / "bad", "customer") == bad
    second = run(63)
    assert second[1].startswith("59 good rows")
    assert second[6].startswith("4 calls for 3 rows")


@pytest.mark.once
def test_a_wrong_key_ends_the_job_early(spark, monkeypatch, tmp_path):
    main = load("enrich_from_service", monkeypatch).main
    with pytest.raises(sf.FunctionError, match=r"(?s)^WrongKeyError.*past max_errors=0.2"):
        main(["--key", "wrong", "--rate", "1000", "--limit", "9999", "--output", str(tmp_path)])
