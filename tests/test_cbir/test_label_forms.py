"""Label files as other tools write them."""

import csv
import io
import re
from pathlib import Path

import openpyxl
import pytest
from pictures import write_blobs

from cbir import CbirError, Collection, LabelFormat
from cbir.labels.files import read_label_file

CLEAN = [("a.jpg", ["sea", "sky"]), ("b.jpg", ["text"])]


def read(tmp_path, content, **form):
    (tmp_path / "labels").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(row.name, row.labels) for row in read_label_file(tmp_path / "labels", LabelFormat(**form)).rows]


@pytest.mark.parametrize(
    "text",
    [
        "path,labels\na.jpg,sea|sky\nb.jpg,text",
        ",img,labels\n0,a.jpg,\"['sea', 'sky']\"\n1,b.jpg,['text']",
        "img,labels\na.jpg,['sea' 'sky']\nb.jpg,['text']",
        "filename,classes,description\na.jpg,sea;sky,A day out\nb.jpg,text,A page",
        'SourceFile,Subject\na.jpg,"sea, sky"\nb.jpg,text',
        "id,image_name,label\n1,a.jpg,sea;sky\n2,b.jpg,text",
        "image,sea,sky,text\na.jpg,1,1,0\nb.jpg,0,0,1",
        "image,sea,sky,text\na.jpg,1e0,1.00,NA\nb.jpg,0,-1,TRUE",
        "image,label1,label2\na.jpg,sea,sky\nb.jpg,text,",
        '[{"file": "a.jpg", "tags": ["sea", "sky"]},\n {"file": "b.jpg", "tags": "text"}]',
        '{"a.jpg": ["sea", "sky"], "b.jpg": ["text"]}',
    ],
    ids=range(11),
)
def test_other_tools_files_give_the_clean_result(tmp_path, text):
    assert read(tmp_path, text) == CLEAN


def test_concepts_are_split_at_commas(tmp_path):
    assert read(tmp_path, "a\tC1,C2\nb\tC3") == [("a", ["C1", "C2"]), ("b", ["C3"])]


def test_a_stray_cell_drops_no_column_of_flags(tmp_path):
    with pytest.raises(CbirError, match="line 3: 'sea' holds '#REF!'"):
        read(tmp_path, "image,sea,sky\na.jpg,1,0\nb.jpg,#REF!,1\nc.jpg,0,1")


def test_a_workbook_is_read(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Holiday"], ["File", "Tags"], ["a.jpg", "sea;sky"], ["b.jpg", "text"], [7, 2024.0]):
        book.active.append(row)
    book.save(content := io.BytesIO())
    assert read(tmp_path, content.getvalue()) == [*CLEAN, ("7", ["2024"])]


@pytest.mark.parametrize(
    "text, option, form",
    [
        ('path,labels\na.jpg,"sea, sky"\nb.jpg,text', "--label-separator", {"separator": ","}),
        ("path,tags,class\na.jpg,sea;sky,x\nb.jpg,text,z", "--label-column", {"label_columns": "tags"}),
        (
            "small,large,tags\nx.jpg,a.jpg,sea;sky\ny.jpg,b.jpg,text",
            "--path-column",
            {"path_column": "large"},
        ),
    ],
    ids=range(3),
)
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, text, option, form):
    with pytest.raises(CbirError, match=option):
        read(tmp_path, text)
    assert read(tmp_path, text, **form) == CLEAN


@pytest.mark.parametrize(
    "encoding, words",
    [
        ("cp1251", "море;синее небо;закат"),
        ("gbk", "大海;蓝色的天空;日落"),
        ("mac-roman", "été;forêt;crème brûlée"),
    ],
)
def test_another_code_page_must_be_named(tmp_path, encoding, words):
    content = f"path,labels\na.jpg,{words}\n".encode(encoding)
    with pytest.raises(CbirError, match="--encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding=encoding) == [("a.jpg", words.split(";"))]


def test_one_stray_byte_garbles_nothing(tmp_path):
    with pytest.raises(CbirError, match=r"line 3|--encoding"):
        read(tmp_path, "path,labels\na.jpg,été;forêt\n".encode() + b"b.jpg,caf\xe9\n")


def test_an_import_says_what_it_read_and_labels_are_renamed_and_saved(cbir, tmp_path):
    first, second = write_blobs(tmp_path / "photos", [1, 2])
    Path("mine.csv").write_text('img,classes\n1.png,"sea, sky"\n2.png,Sea\n')
    cbir("index", "photos", "--labels", "mine.csv", "--features", "hsv", code=2)
    assert not Path("index.cbir").exists()
    told = cbir(
        "index", "photos", "--labels", "mine.csv", "--features", "hsv", "--label-separator", ","
    ).stderr
    assert (
        "paths from 'img'; labels from 'classes'" in told and "'sky' (1)" in told and "only by case" in told
    )
    assert "only by case" in cbir("labels", second, "--add", "SKY").stderr
    assert cbir("labels", "--rename", "Sea", "sea").stdout == "1 renamed\n"
    cbir("index", "--labels", "mine.csv", "--label-separator", ",")
    assert Collection.open("index.cbir").labels(second) == ["SKY", "sea"]
    cbir("labels", "--output", first, code=2)
    cbir("labels", "--output", "out.csv")
    assert [row.labels for row in read_label_file("out.csv").rows] == [["sea", "sky"], ["SKY", "sea"]]


def test_an_imageclef_run_has_a_concept_in_every_row(cbir, tmp_path):
    paths = write_blobs(tmp_path / "train", range(12))
    write_blobs(tmp_path / "test", range(20, 26))
    collection = Collection.create("index.cbir", "hsv")
    collection.update("train")
    collection.set_labels({path: f"C{number}" for number, path in enumerate(paths)})
    options = "tag", "test", "--threshold", "fixed"
    assert "(none)" in cbir(*options).stdout
    header, *rows = csv.reader(io.StringIO(cbir(*options, "--imageclef", 2025).stdout))
    assert header == ["ID", "CUIs"] and len(rows) == 6
    assert all(re.fullmatch(r"C\d+(;C\d+)*", concepts) for _, concepts in rows)
