import io
import os
import unicodedata

import numpy as np
import pytest
import scipy.sparse
from pictures import blobs, write_blobs

from cbir import CbirError, Collection
from cbir.labels.files import read_label_file
from cbir.tagging.multiclass import _fit_softmax

ROWS = [("a/1.png", ["sea", "Côte d'Azur"]), ("b/2.png", ["crème brûlée, small"])]
CSV = 'path,labels\na/1.png,sea;Côte d\'Azur\nb/2.png,"crème brûlée, small"\n'


@pytest.mark.parametrize(
    "content",
    [
        *(CSV.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        CSV.replace("\n", "\r\n").encode(),
        CSV.replace("\n", "\r").encode(),
        unicodedata.normalize("NFD", CSV).encode(),
        ("My photos\n\n" + CSV.replace("path,labels", "File Name, Tags ,") + ",\n\n").encode(),
        "sep=;\npath;labels\na/1.png;sea; Côte d'Azur;\nb/2.png;crème brûlée, small\n".encode(),
        'labels;path\n"sea;Côte d\'Azur";a/1.png\ncrème brûlée, small;b/2.png\n'.encode(),
        "a/1.png\tsea;Côte d'Azur\nb/2.png\tcrème brûlée, small".encode(),
        '{"path": "a/1.png", "labels": ["sea", "Côte d\'Azur"]}\n\n'
        '{"image": "b/2.png", "labels": [{"label": "crème brûlée, small"}]}'.encode(),
    ],
    ids=range(12),
)
def test_label_files_as_people_save_them(tmp_path, content):
    (tmp_path / "labels").write_bytes(content)
    assert [(row.name, row.labels) for row in read_label_file(tmp_path / "labels").rows] == ROWS


@pytest.mark.parametrize(
    "text, words",
    [
        ("", "header"),
        ("a.png,sea\n", "header"),
        ("path,labels\na.png,sea,sky\n", "line 2 has more cells"),
        ('path,labels\na.png,"sea\nb.png,sky\n', "quote"),
        ("path;labels;caption\na.png;sea;sky;A day\n", "line 2 has more cells"),
        ("path,labels,labels\n", "twice"),
        ("path,labels\n,sea\n", "line 2: the path is missing"),
        ('{"path": "a.png", "labels": [[1]]}', "line 1: a label is text"),
        ('{"path": "a.png", "labels": []}\n[', "line 2 is not one JSON"),
        ("path,labels\na.png," + "x" * 2000, "limit"),
        pytest.param(
            '{"path": "\\ud800/a.png", "labels": []}',
            "line 1: no file can have",
            marks=pytest.mark.skipif(os.name != "posix", reason="Windows allows this name"),
        ),
    ],
    ids=range(11),
)
def test_ambiguous_or_broken_label_files_are_explained(tmp_path, text, words):
    (tmp_path / "labels").write_text(text)
    with pytest.raises(CbirError, match=words):
        read_label_file(tmp_path / "labels")


def test_no_row_is_swallowed_as_a_quotation_or_a_header(tmp_path):
    for text in (
        'a\t"Open\nb\tsecond"\nc\tthird',
        "id,label\nimage_1,class_1\nid,label\nimage_2,tag\nfile3,b",
        "\ufeffpath,labels\na,x\nb,y\n\ufeffpath,labels\nc,z",
    ):
        (tmp_path / "labels").write_text(text, "utf-8")
        assert len(read_label_file(tmp_path / "labels").rows) == 3


def test_mangled_label_files_never_crash(tmp_path):
    rng = np.random.default_rng(0)
    for text in [CSV.encode(), b'{"path": "a", "labels": ["b", {"label": "c"}], "caption": "d"}\n'] * 200:
        at = rng.integers(len(text))
        (tmp_path / "labels").write_bytes(
            text[:at]
            + rng.choice([b"", b'"', b"\0a", b"\xff", b"\t", b"null", b"{", b"\r"])
            + text[at + rng.integers(4) :]
        )
        try:
            assert all(isinstance(row.name, str) for row in read_label_file(tmp_path / "labels").rows)
        except CbirError as error:
            assert "cannot read the labels" in str(error)


@pytest.fixture
def collection(tmp_path):
    for folder, seeds in (("a", [1, 3]), ("b/deep", [2, 3])):
        write_blobs(tmp_path / "photos" / folder, seeds)
    made = Collection.create(tmp_path / "index", "hsv")
    made.update(tmp_path / "photos")
    return made


def test_rows_match_by_path_or_by_a_unique_ending(collection, tmp_path):
    (tmp_path / "run.csv").write_text(
        "ID,CUIs\nphotos\\a\\1.png,x\n1,y\n2,z\n3,ambiguous\ndeep/3.png,w\nlost.png,v\n"
    )
    report = collection.update(labels=tmp_path / "run.csv")
    assert (report.labelled, report.unmatched, report.unchanged) == (3, ["3", "lost.png"], 4)
    assert [collection.labels(path) for path in sorted(tmp_path.rglob("*.png"))] == [
        ["x", "y"],
        [],
        ["z"],
        ["w"],
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("n_plain", [0, 20_000])
def test_symbols_and_late_accents_are_read_right(tmp_path, encoding, n_plain):
    text = "path,labels\n" + "a.jpg,sea and sky\n" * n_plain + "€3.jpg,niño;µm\n"
    (tmp_path / "labels").write_bytes(text.encode(encoding))
    last = read_label_file(tmp_path / "labels").rows[-1]
    assert (last.name, last.labels) == ("€3.jpg", ["niño", "µm"])


def test_a_deleted_photos_row_does_not_pass_to_its_namesake(collection, tmp_path):
    (tmp_path / "photos/labels.csv").write_text("path,labels\n1.png,deleted\na/1.png,own\n")
    assert collection.update(labels=tmp_path / "photos/labels.csv").unmatched == ["1.png"]
    assert collection.labels(tmp_path / "photos/a/1.png") == ["own"]


def test_labels_are_edited_and_joined_on_the_command_line(cbir, collection, tmp_path):
    index, path = ("--index", collection.path), tmp_path / "photos/a/1.png"
    for name in ("first", "second"):
        (tmp_path / f"{name}.csv").write_text(f"path,labels\nphotos/a/1.png,{name}\n")
    cbir("index", "--labels", "first.csv", "--labels", "second.csv", "--labels-from-folders", *index)
    assert collection.labels(path) == ["a", "first", "second"]
    assert cbir("labels", "photos/a", "--add", "mine", "--remove", "first", *index).stdout == "2 edited\n"
    assert "--add" in cbir("labels", "photos/a", *index, code=2).stderr
    cbir("index", *index)
    cbir("index", "--no-labels-from-folders", "--dry-run", *index)
    assert collection.labels(path) == ["a", "mine", "second"]
    cbir("index", "--no-labels-from-folders", *index)
    cbir("index", *index)
    assert collection.labels(path) == ["mine", "second"]


def test_sources_add_up_and_the_users_edits_outlast_them(collection, tmp_path):
    path = tmp_path / "photos/b/deep/4.jpg"
    xmp = b'<m xmlns:d="http://purl.org/dc/elements/1.1/"><d:subject><Bag><li>embedded</li></Bag></d:subject></m>'
    blobs(4).save(path, xmp=xmp)
    (tmp_path / "labels.csv").write_text("path,labels\n4.jpg,listed;wrong\n")
    collection.update(labels=tmp_path / "labels.csv", labels_from_folders=True)
    assert collection.labels(path) == ["b", "deep", "embedded", "listed", "wrong"]
    collection.remove_labels({path: ["wrong", "deep"]})
    collection.add_labels({path: " my  own "})
    collection.update(labels=tmp_path / "labels.csv")
    collection.rebuild()
    assert collection.labels(path) == ["b", "embedded", "listed", "my own"]


def test_an_edit_does_not_freeze_the_other_sources(collection, tmp_path):
    path = tmp_path / "photos/a/1.png"
    collection.update(labels_from_folders=True)
    collection.add_labels({path: "mine"})
    path = path.rename(tmp_path / "photos/b/1.png")
    collection.update()
    assert collection.labels(path) == ["b", "mine"]


def test_an_export_reads_back_and_holds_no_formula(collection, tmp_path):
    labels = ["=SUM(A1)", 'say "hi", twice', "写真"]
    collection.set_labels({tmp_path / "photos/a/1.png": labels})
    table = io.StringIO()
    assert collection.export_labels(table) == 1 and ",\"'=SUM" in table.getvalue()
    (tmp_path / "export.csv").write_text(table.getvalue(), "utf-8")
    assert read_label_file(tmp_path / "export.csv").rows[0].labels == labels


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("learner", ["logistic", "svm"])
def test_a_class_for_each_image_draws_no_advice_from_scikit_learn(learner):
    points = np.random.default_rng(0).normal(size=(30, 8))
    assert _fit_softmax(points, scipy.sparse.eye_array(30, format="csr"), learner, 1)["weights"].any()
