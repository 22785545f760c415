import dataclasses
import os
from datetime import date, datetime

import pytest
from fastapi.testclient import TestClient
from pictures import blobs, json_lines, names, taken_on

from cbir import CbirError, Collection, Filters
from cbir.cli import filters as options
from cbir.web.server import create_app

PHOTOS = {
    "trip/0": ("2019:12:31 23:59:59", "sea"),
    "trip/day two/1": ("2020:01:01 00:00:00", "sea;sky"),
    "trips/2": ("2020:02:29 23:59:59", "sky"),
    "home/3": ("0000:00:00 00:00:00", "dog"),
    "home/4": ("1965:03:01 08:00:00", ""),
}


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos").resolve()
    for seed, (name, (taken, _)) in enumerate(PHOTOS.items()):
        (folder / name).parent.mkdir(exist_ok=True)
        blobs(seed).save(folder / f"{name}.jpg", exif=taken_on(taken))
    os.utime(folder / "home/3.jpg", (0, datetime(2021, 6, 1, 23, 59, 59, 500_000).timestamp()))
    made = Collection.create(folder / "index.cbir", "hsv")
    made.update(folder)
    made.set_labels({folder / f"{name}.jpg": labels for name, (_, labels) in PHOTOS.items()})
    return made


@pytest.mark.parametrize(
    "fields, words, expected",
    [
        ({"folders": "trip"}, "--in trip", "01"),
        ({"folders": ["trips/", "home"]}, "--in trips/ --in home", "234"),
        ({"after": "2020"}, "--after 2020", "123"),
        ({"before": "2019-12-31"}, "--before 2019-12-31", "04"),
        ({"after": "2020-02", "before": "2020-02"}, "--after 2020-02 --before 2020-02", "2"),
        ({"after": "2021-06-01", "before": "2021-06-01"}, "--after 2021-06-01 --before 2021-06-01", "3"),
        ({"after": "2019-12-31T23:59", "before": "2020"}, "--after 2019-12-31T23:59 --before 2020", "012"),
        ({"after": "9999"}, "--after 9999", ""),
        ({"any_label": ["sea", "dog"]}, "--any-label sea --any-label dog", "013"),
        ({"label": ["sea", "dog"], "any_label": True}, "--label sea --label dog --any-label", "013"),
        ({"any_label": True}, "--any-label", "0123"),
        ({"any_label": "sky", "folders": "trip"}, "--any-label sky --in trip", "1"),
    ],
)
def test_every_interface_returns_all_eligible_pictures(
    cbir, collection, monkeypatch, fields, words, expected
):
    monkeypatch.chdir(collection.path.parent)
    filters = Filters(**fields)
    for hits in (
        collection.search(blobs(9), filters=filters),
        collection.search(filters=filters),
        collection.search(blobs(9), like=[blobs(8)], filters=filters),
        collection.browse(filters=filters),
    ):
        assert "".join(sorted(names(hits))) == expected
    paths = [hit.path for hit in collection.search(filters=filters)]
    assert [hit["path"] for hit in json_lines(cbir("query", *words.split(), "--json"))[0]["hits"]] == paths
    client = TestClient(create_app(collection), base_url="http://localhost")
    assert [hit["path"] for hit in client.post("/api/search", json=fields).json()] == paths


def test_dates_can_be_objects_and_hits_show_theirs(collection):
    [hit] = collection.search(filters=Filters(after=date(2020, 1, 2), before=datetime(2020, 3, 1)))
    assert hit.taken == "2020-02-29T23:59:59"


def test_suggestions_are_filtered_too(collection):
    lacking = set(names(collection.search(without_label="sea", filters=Filters(after="2000"))))
    assert "4" in names(collection.search(label="sea", suggest=True)) and "4" not in lacking
    assert set(names(collection.search(label="sea", suggest=True, filters=Filters(after="2000")))) == lacking


@pytest.mark.parametrize(
    "fields, words",
    [
        ({"after": "01/02/2024"}, "year first"),
        ({"before": "2023-02-29"}, "not a date"),
        ({"after": "2024", "before": "2023"}, "no date is both"),
        ({"folders": "nowhere"}, "no indexed image lies in"),
        ({"any_label": "see"}, "did you mean 'sea'"),
    ],
)
def test_mistaken_filters_are_explained(collection, fields, words):
    with pytest.raises(CbirError, match=words):
        collection.search(filters=Filters(**fields))


def test_every_filter_has_an_option():
    assert {field.name for field in dataclasses.fields(Filters)} == options._OPTIONS.keys()
