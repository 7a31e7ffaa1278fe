"""How the benchmarks keep and judge their figures."""

import runpy

import pytest
from helpers import ROOT
from machine import CommandError
from rates import Results
from transcription import word_errors


def broken():
    raise CommandError("it crashed")


def test_saved_peers_are_compared_with_a_later_run(tmp_path):
    path, rates = tmp_path / "results.json", iter([90, 200, 100])
    first = Results.read(path)
    first.measure("row", {"tenon": broken, "slow": lambda: 50, "fast": lambda: next(rates), "lame": broken}, 3)
    assert first.finish(["row"]) == 1
    first.write(path)
    later = Results.read(path)
    later.measure("row", {"tenon": lambda: 140, "tenon-genai": lambda: 120}, 1)
    line = later.ratio_table({"row": ("row", 1.3)}, ["tenon", "tenon-genai", "fast", "lame"], ".0f").splitlines()[-1]
    assert [cell.strip() for cell in line.split("|")[2:-2]] == ["140 (1.40)", "120 (**1.20**)", "100", "failed"]
    assert later.finish(["row"]) == 0


def test_engines_take_turns_at_being_first():
    order = []
    Results("cpu").measure("row", {name: lambda name=name: order.append(name) for name in "abc"}, 3)
    assert "".join(order) == "abcbcacab"


@pytest.mark.parametrize(("text", "why"), [('{"cpu": "Z80"}', "another processor"), ('{"notes": 1}', "not a file")])
def test_results_from_elsewhere_are_refused(tmp_path, text, why):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(SystemExit, match=why):
        Results.read(tmp_path / "results.json")


@pytest.mark.parametrize(
    ("heard", "share"),
    [("One, two; three four.", 0), ("one too three", 0.5), ("", 1), ("one two two three four", 0.25)],
)
def test_word_errors(heard, share):
    assert word_errors(heard, "one two three four") == share


@pytest.mark.parametrize(
    ("counts", "report", "status"),
    [
        ((3, 1, 0), "========= ERROR SUMMARY: 0 errors", "ok"),
        ((3, 1, 0), "========= RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)", "failed"),
        ((3, 1, 1), "", "failed"),
        ((3, 3, 0), "", "all skipped"),
        (None, "========= Error: process didn't terminate successfully", "failed"),
    ],
)
def test_the_gpu_benchmark_believes_only_what_its_tests_wrote(tmp_path, monkeypatch, counts, report, status):
    monkeypatch.syspath_prepend(ROOT / "bench/gpu")
    judge_tests = runpy.run_path(ROOT / "bench/gpu/run.py")["judge_tests"]
    if counts:
        suite = '<testsuite tests="{}" skipped="{}" failures="{}" errors="0" time="0.5"/>'.format(*counts)
        (tmp_path / "tests.xml").write_text(f"<testsuites>{suite}</testsuites>")
    (tmp_path / "1.txt").write_text(report)
    assert judge_tests(tmp_path / "tests.xml", [tmp_path / "1.txt"])["status"] == status
