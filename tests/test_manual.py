"""The manual's code runs, its jobs print what it says, and its reference has every public name."""

import functools
import inspect
import re
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.support.clusters import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
JOBS_PAGE = ROOT / "docs/jobs.md"
SECTION = re.compile(r"^## ([^\n]*)(.*?)(?=^## |\Z)", re.M | re.S)
JOBS = dict(SECTION.findall(JOBS_PAGE.read_text()))
JOBS.update(SECTION.findall((ROOT / "docs/errors.md").read_text())[:1])  # which leads with a job
FILES = {  # those that the pages read
    "vocab.txt": "a\nb\n",
    "counts.tsv": "a\t3\nb\t2\n",
    "prices.csv": "tea,2.5\n",
    "airports.csv": "faa,name,alt\nJFK,Kennedy,13\n",
    "routes.csv": "origin,dest,miles,hub\nJFK,ORD,740,yes\n",
    "words.csv": "word,count\na,3\n",
    "vectors.txt": "a" + " 0.5" * 50 + "\n",
}


def blocks_of(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def code_of(page):
    """The blocks of a page that are no whole job, which has a test of its own."""
    jobs = blocks_of("".join(JOBS.values()), "python")
    return [block for block in blocks_of(page.read_text(), "python") if block not in jobs]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def needs_spark(page):
    return any(re.search(r"\bspark\b|SparkSession", block) for block in code_of(page))


def run(code, name, names, folder):
    # The JVM has its own working folder, so a relative path would land in the checkout.
    exec(compile(code.replace('"out/', f'"{folder}/'), name, "exec"), names)


def run_job(title, spark, folder, capsys):
    """Runs a job with nothing but the shell's `spark`, and gives what it prints."""
    (code,) = blocks_of(JOBS[title], "python")
    with sf.Session():
        run(code, title, {"__name__": "__main__", "spark": spark}, folder)
    return capsys.readouterr().out


def check_job(title, spark, folder, capsys):
    assert [run_job(title, spark, folder, capsys)] == blocks_of(JOBS[title], "text")


TRAINING, STREAM = "Train in a loop that can resume", "Count each batch of a stream once"
INFERENCE = "Score rows with a model, and resume after a kill"


@pytest.mark.parametrize("title", [title for title in JOBS if title not in (TRAINING, STREAM)])
def test_a_job_prints_what_the_page_says(title, spark, tmp_path, capsys):
    check_job(title, spark, tmp_path, capsys)


def test_the_inference_job_resumes(spark, tmp_path, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sf, "write", functools.partial(sf.write, check=lambda written: False))
        with pytest.raises(sf.CheckError):
            run_job(INFERENCE, spark, tmp_path, capsys)
    first, _ = sorted(tmp_path.glob("scores/_sparkflow/_pieces/*.record"))
    first.unlink()  # as if it had stopped when only one of its two tasks had saved
    for computed in (500, 0):
        assert run_job(INFERENCE, spark, tmp_path, capsys).splitlines() == [
            "rows with each label: [400, 300, 300]",
            f"computed {computed} rows, and reused {1000 - computed}",
        ]


def test_the_training_job_resumes(spark, tmp_path, capsys):
    check_job(TRAINING, spark, tmp_path, capsys)
    shutil.rmtree(tmp_path / "training/ckpt-5")  # as if it had stopped in the last epoch
    check_job(TRAINING, spark, tmp_path, capsys)
    assert max(path.name for path in (tmp_path / "training").glob("ckpt-*")) == "ckpt-5"


def test_the_stream_job_counts_a_replayed_batch_once(spark, tmp_path, capsys, caplog):
    check_job(STREAM, spark, tmp_path, capsys)
    for name in ("1", ".1.crc"):  # as if it had stopped before Spark noted the last batch as done
        (tmp_path / "offsets/commits" / name).unlink()
    check_job(STREAM, spark, tmp_path, capsys)
    assert "skipping batch 1" in caplog.text


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, marks=[pytest.mark.spark] * needs_spark(p), id=p.name)
        for p in PAGES
        if code_of(p)
    ],
)
def test_the_code_of_a_page_runs(page, request, tmp_path, monkeypatch):
    names = {"__name__": "__main__", "sf": sf, "np": np, "pa": pa}
    if any("compile=True" in block for block in code_of(page)):
        pytest.importorskip("numba")
    if needs_spark(page):
        names["spark"] = request.getfixturevalue("spark")
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    with sf.Session(local=True):
        for block in code_of(page):
            run(block, page.name, names, tmp_path)


def function_of(page, name, folder):
    """A function that a page defines for a stream to call."""
    names = {"sf": sf}
    (code,) = [block for block in code_of(ROOT / "docs" / page) if f"def {name}(" in block]
    run(code, page, names, folder)
    return names[name]


@pytest.mark.parametrize("page", ["streams.md", "running.md"])
def test_a_function_for_each_batch_appends_a_replay_once(page, tmp_path):
    for batch_id in (0, 0, 1):  # each as in a new process
        function_of(page, "each_batch", tmp_path)(pa.table({"value": ["to be to"]}), batch_id)
    (counts,) = sf.load(tmp_path / "lines").values()
    assert counts.to_dict() == {"to": 4, "be": 2}
    assert pq.read_table(tmp_path / "lines").num_rows == 2


def test_a_stream_gets_past_a_batch_in_which_every_row_fails(tmp_path):
    parse_batch = function_of("streams.md", "parse_batch", tmp_path)
    for batch_id, values in enumerate([["one"], ["2", "three"]]):
        parse_batch(pa.table({"value": values}), batch_id)
    kept = [pq.read_table(tmp_path / name)["value"] for name in ("refused", "numbers", "bad")]
    assert [values.to_pylist() for values in kept] == [["one"], ["2"], ["three"]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, name


def test_the_readme_lists_every_page_and_the_jobs_first():
    listed = re.findall(r"^\| \[[^]]*\]\((docs/[^)]*)\)", PAGES[0].read_text(), re.MULTILINE)
    assert listed[0] == "docs/jobs.md"
    assert sorted(ROOT / name for name in listed) == PAGES[1:]


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    paths = [ROOT / ("" if name.startswith("tests/") else "sparkflow") / name for name in named]
    assert paths and [path for path in paths if not path.is_file()] == []


def test_every_public_name_is_typed_and_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text()
    for name in sf.__all__:
        item = getattr(sf, name)
        assert f"sf.{name}" in reference and item.__doc__, name
        own = inspect.isclass(item) and not issubclass(item, BaseException)
        for member in [m for m in dir(item) if not m.startswith("_")] if own else []:
            assert f".{member}" in reference, f"{name}.{member}"
            assert getattr(item, member).__doc__, f"{name}.{member}"


def test_importing_starts_nothing():
    code = (
        "import logging, sys, threading, sparkflow\n"
        "assert sparkflow.features and 'pyspark' not in sys.modules and sparkflow.Session\n"
        "print(threading.active_count(), logging.getLogger('sparkflow').handlers,"
        " [name for name in ('pandas', 'pyarrow.flight', 'numba') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "1 [] []\n"
