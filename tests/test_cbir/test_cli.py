import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import naive
import numpy as np
import pytest
from pictures import COUNTS, blobs, json_lines, write_blobs
from PIL import Image

from cbir.cli.app import app

COMMANDS = [command.callback.__name__ for command in app.registered_commands]
ODD_NAMES = ["new\nline.png", "\x1b[31m[red]=1+1.png", "写真 é.png", "latin_\udce9.png"]


def test_the_demo_runs_twice_and_overwrites_nothing_else(cbir, tmp_path):
    assert "72 added" in cbir("demo").stdout
    assert (
        re.search(r"chelsea\.jpg +(cat|animal)", cbir("demo").stdout)
        and Image.open("cbir-demo/sheet.jpg").width > 1000
    )
    assert "not the demo's" in cbir("demo", tmp_path, code=2).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_whose_options_exist(cbir, command):
    text = cbir(command, "--help").stdout
    example = shlex.split(re.search(r"Example: (.*)", text)[1])
    assert command in example and all(text.count(word) > 1 for word in example if word.startswith("-"))


def test_help_and_plain_searches_import_nothing_heavy(demo):
    for arguments, unwanted in (
        (["--help"], "numpy"),
        (
            ["query", demo.queries[0], "--index", demo.collection.path],
            "sklearn|matplotlib|torch|fastapi|skimage|distributed",
        ),
    ):
        imports = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "cbir", *arguments],
            capture_output=True,
            text=True,
            check=True,
        ).stderr
        assert not re.search(rf"\| +({unwanted})$", imports, re.MULTILINE)


def test_json_has_the_documented_fields(cbir, own_demo, monkeypatch):
    monkeypatch.setenv("CBIR_INDEX", str(own_demo.collection.path))
    assert json_lines(cbir("index", "--json")) == [dict.fromkeys(COUNTS, 0) | {"unchanged": 72}]
    results = json_lines(cbir("query", own_demo.folder / "queries", "-k", 3, "--json"))
    assert [result["query"] for result in results] == own_demo.queries
    assert results[1]["hits"][0]["labels"] == ["animal", "cat"] and os.path.isabs(
        results[1]["hits"][2]["path"]
    )
    (tagged,) = json_lines(cbir("tag", own_demo.queries[1], "--json", "--top", 3))
    assert tagged["image"] == own_demo.queries[1] and [
        tag["probability"] > 0.5 for tag in tagged["labels"]
    ] == [True, True, False]
    assert (
        json_lines(cbir("info", "--json"))[0]["images"] == 72
        and json_lines(cbir("verify", "--json"))[0]["ok"]
    )


def test_tag_prints_label_files_and_imageclef_runs(cbir, own_demo):
    tag = ("tag", own_demo.queries[2], "--index", own_demo.collection.path)
    assert re.fullmatch(
        r"path,labels\n.*coffee\.jpg,(coffee;indoors|indoors;coffee)\n", cbir(*tag, "--csv").stdout
    )
    assert re.fullmatch(r"coffee\t\w+;\w+\n", cbir(*tag, "--imageclef", 2019).stdout)
    assert re.fullmatch(r"ID,CUIs\ncoffee,\w+;\w+\n", cbir(*tag, "--imageclef", 2025).stdout)
    assert "one label an image" in cbir(*tag, "--method", "ovo", code=2).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse these names")
def test_odd_names_stay_text(cbir, tmp_path):
    for seed, name in enumerate(ODD_NAMES):
        blobs(seed).save(tmp_path / name)
    cbir("index", ".", "--features", "hsv", "--labels-from-folders")
    query = ("query", ODD_NAMES[0], "--include-self")
    expected = {str(tmp_path / name) for name in ODD_NAMES}
    assert set(map(os.fsdecode, cbir(*query, "-0").stdout_bytes.split(b"\0")[:-1])) == expected
    assert {hit["path"] for hit in json_lines(cbir(*query, "--json"))[0]["hits"]} == expected
    table = cbir(*query, "--sheet", "sheet.png").stdout
    assert len(table.splitlines()) == 5 and "\\x1b[31m[red]" in table
    assert cbir(*query, "--paths").stdout_bytes.count(b"\n") == 4


def test_a_sheet_replaces_a_sheet_but_never_a_photo(cbir, demo):
    query = ("query", demo.queries[0], "--index", demo.collection.path, "--box", "10,10,200,200", "--sheet")
    cbir(*query, "sheet.jpg"), cbir(*query, "sheet.jpg")
    blobs(0).save("mine.jpg")
    before = Path("mine.jpg").read_bytes()
    assert (
        "was not drawn by cbir" in cbir(*query, "mine.jpg", code=2).stderr
        and Path("mine.jpg").read_bytes() == before
    )


def test_one_bad_query_spares_the_others(cbir, demo):
    Path("bad.jpg").write_text("404")
    result = cbir("query", "bad.jpg", demo.queries[0], "--index", demo.collection.path, "--json", code=1)
    assert len(json_lines(result)) == 1 and "bad.jpg: not a picture" in result.stderr


@pytest.mark.parametrize(
    "line, code, words",
    [
        ("query x.jpg", 1, "there is no index"),
        ("index", 2, "name a folder"),
        ("index nowhere", 2, "no such file"),
        ("index . --features surf", 2, "choose from hsv"),
        ("index . --labels none.csv", 2, "cannot read the labels"),
        ("index . --embeddings none.npy", 2, "cannot read the embeddings"),
        ("query x.jpg --box 1,2", 2, "X,Y,W,H"),
        ("query x.jpg --json --paths", 2, "do not go together"),
        ("tag x.jpg --method best", 2, "method must be"),
        ("bench none.npy", 1, "none.npy"),
    ],
)
def test_mistakes_are_explained_and_leave_nothing(cbir, line, code, words):
    assert words in cbir(*line.split(), code=code).stderr and not os.listdir()


def test_upkeep_commands(cbir, tmp_path):
    paths = write_blobs(tmp_path / "photos", range(5))
    Path("photos/bad.png").touch()
    assert "6 added" in cbir("index", "photos", "--dry-run").stdout and not Path("index.cbir").exists()
    cbir("index", "photos", "--features", "hsv", "--exclude", "4.*", "--labels-from-folders")
    assert re.search(r"bad\.png +the file is empty", cbir("info").stdout)
    paths[0].unlink()
    assert "1 missing" in cbir("index").stdout and cbir("prune").stdout == "1 pruned\n"
    assert "3 added" in cbir("rebuild", "--features", "hsv-blocks").stdout
    assert cbir("remove", paths[1]).stdout == "1 removed\n" and f"{paths[2]},photos," in cbir("labels").stdout
    assert "No duplicates" in cbir("duplicates").stderr


def test_wrong_paths_are_not_passed_over(cbir, tmp_path):
    write_blobs(tmp_path / "photos", range(3))
    Path("labels.csv").write_text("path,labels\n")
    assert "--labels" in cbir("index", "photos", "labels.csv", "--features", "hsv").stderr
    assert json_lines(cbir("info", "--json"))[0]["folders"] == [str(tmp_path.resolve() / "photos")]
    assert "no such file" in cbir("duplicates", "--against", "nope", code=2).stderr
    Path("empty.png").touch()
    assert "empty.png" in cbir("duplicates", "--against", "empty.png", code=1).stderr
    Path("photos").rename("moved")
    assert "photos is not there" in cbir("index").stderr


def test_evaluate(cbir, demo):
    evaluate = ("evaluate", "--index", demo.collection.path, "--json")
    rows = json_lines(cbir(*evaluate, "-k", 5))
    assert [row["ranking"] for row in rows] == ["hsv", "sift", "vlad", "fused"] and rows[-1][
        "precision"
    ] > 0.98
    assert len(json_lines(cbir(*evaluate, "--degrade", "--queries", 2))) == 7
    rounds = json_lines(cbir(*evaluate, "--feedback", "--queries", 12, "-k", 2))
    assert len(rounds) == 4 and rounds[1]["feedback"] > 0.9
    assert len(json_lines(cbir(*evaluate, "--folds", 2))) == 4 * 5 + 1
    assert json_lines(cbir(*evaluate, "--folds", 3, "--per-label"))[0]["images"] == 18


def test_bench_on_a_file_and_on_an_index(cbir, demo):
    np.save("vectors.npy", naive.clustered(4000, 16))
    rows = json_lines(cbir("bench", "vectors.npy", "--json", "--plot", "curve.png", "--queries", 200))
    assert all(
        row["recall"] >= asked - 0.02 for row, asked in zip(rows, [1, 0.8, 0.9, 0.95, 0.99], strict=True)
    )
    assert Image.open("curve.png").width > 400
    rows = json_lines(cbir("bench", "--index", demo.collection.path, "--json", "--features", "sift,vlad"))
    assert [row["data"] for row in rows[:3]] == ["sift", "sift", "vlad"]
    assert rows[0]["recall"] == rows[2]["recall"] == 1 and rows[1]["recall"] > 0.6
