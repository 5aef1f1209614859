import gzip
import json
import subprocess
import sys

import pytest

from bayeshmm import tagging
from bayeshmm.cli.tagger import app
from bayeshmm.errors import DataError
from tests.tagging.corpus import CONLLU, TEXT


def run(command):
    app(command.split(), exit_on_error=False)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.txt").write_text(TEXT)
    (tmp_path / "gold.conllu").write_text(CONLLU)
    run("train train.txt --out tagger.nc")


def test_text_on_standard_input(tmp_path, monkeypatch, capsys):
    (tmp_path / "typed").write_text("We record 3/4 pipes .\n\nThe record\n")
    with open("typed") as typed:
        monkeypatch.setattr(sys, "stdin", typed)
        run("tag tagger.nc -")
    assert capsys.readouterr().out == "We/PRON record/VERB 3/4/ADJ pipes/NOUN ./PUNCT\n\nThe/DET record/NOUN\n"


def test_conllu_changes_only_in_the_column_that_was_learnt(tmp_path):
    run("train gold.conllu --column xpos --out tagger.nc")
    gold = CONLLU.replace("\n", "\r\n").encode()
    path = tmp_path / "blank.conllu.gz"
    path.write_bytes(gzip.compress(gold.replace(b"\tVBP", b"\t_").replace(b"\tDT", b"\twrong")))
    run("tag tagger.nc blank.conllu.gz --out blank.conllu.gz")
    assert gzip.decompress(path.read_bytes()) == gold


def test_evaluate_prints_scores_and_saves_the_plot(tmp_path, capsys):
    run("evaluate tagger.nc gold.conllu --json --per-tag --plot mistakes.png")
    report = json.loads(capsys.readouterr().out)
    assert (report["num_words"], report["num_unknown"], report["known_accuracy"]) == (7, 1, 1)
    assert report["per_tag"]["DET"]["words"] == 2
    assert (tmp_path / "mistakes.png").read_bytes().startswith(b"\x89PNG")
    run("evaluate tagger.nc gold.conllu --per-tag")
    assert "100.00% of 6 words" in capsys.readouterr().out


def test_training_options_reach_the_model():
    run("train train.txt --out tagger.nc --order 1 --smoothing additive --untagged gold.conllu")
    assert "10 000" in tagging.load("tagger.nc").tables().emission


def test_failure_loses_no_file(tmp_path):
    (tmp_path / "bad.conllu").write_text(CONLLU + "oops\n")
    with pytest.raises(DataError, match=r"bad\.conllu, line 14"):
        run("tag tagger.nc bad.conllu --out gold.conllu")
    with pytest.raises(DataError, match="would be lost"):
        run("train gold.conllu --out gold.conllu")
    with pytest.raises(DataError, match="would be lost"):
        run("tag tagger.nc gold.conllu --out tagger.nc")
    assert (tmp_path / "gold.conllu").read_text() == CONLLU


def test_the_commands_load_without_jax():
    code = "import sys, bayeshmm.cli.tagger; print({'jax', 'numpy', 'bayeshmm.tagging'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
