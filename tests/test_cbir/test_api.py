import io
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from fastapi.testclient import TestClient
from pictures import blobs, encoded, write_blobs
from PIL import Image

from cbir import Collection
from cbir.web import guard
from cbir.web.api.downloads import _names_in_archive
from cbir.web.server import create_app


@pytest.fixture
def client(own_demo):
    return TestClient(create_app(own_demo.collection), base_url="http://localhost:8000")


def test_search_by_id_and_by_upload_agree_with_python(client, own_demo):
    hit = own_demo.collection.lookup(own_demo.photo("coffee1"))
    found = client.post("/api/search", json={"id": hit.id, "k": 5, "without_label": ["cat"]}).json()
    assert [one["path"] for one in found] == [one.path for one in own_demo.collection.search(hit.path, 5)]
    upload = client.post("/api/uploads", content=encoded(Image.open(hit.path))).json()
    assert client.post("/api/search", json={"upload": upload["upload"]}).json()[0]["id"] == hit.id
    assert Image.open(io.BytesIO(client.get(f"/api/uploads/{upload['upload']}").content)).size == hit.size


def test_thumbnails_are_cached_by_both_sides(client, own_demo):
    first = client.get("/api/images/0/thumbnail")
    (own_demo.folder / "photos").rename(own_demo.folder / "away")
    assert max(Image.open(io.BytesIO(first.content)).size) == 360
    assert (
        client.get("/api/images/0/thumbnail", headers={"If-None-Match": first.headers["ETag"]}).status_code
        == 304
    )
    assert "cannot read" in client.get("/api/images/1/thumbnail").json()["detail"]
    assert client.post("/api/search", json={"id": 1, "box": [0, 0, 50, 50]}).status_code == 400


def test_it_notices_updates_and_saves_labels(client, own_demo):
    revision = client.get("/api/info").json()["revision"]
    own_demo.collection.update(write_blobs(own_demo.folder, [1]))
    assert client.get("/api/info").json()["revision"] != revision
    (new,) = client.get("/api/images?unlabelled=true").json()
    assert client.put(f"/api/images/{new['id']}/labels", json={"labels": ["mine"]}).json()["labels"] == [
        "mine"
    ]
    assert own_demo.collection.labels(new["path"]) == ["mine"]


@pytest.mark.parametrize(
    "method, path, options, status",
    [
        ("GET", "/api/info", {"headers": {"Host": "evil.example:8000"}}, 403),
        ("GET", "/api/info", {"headers": {"Host": "localhost.evil.example"}}, 403),
        ("GET", "/api/info", {"headers": {"Host": "[::1]:8000"}}, 200),
        (
            "PUT",
            "/api/images/0/labels",
            {"json": {"labels": []}, "headers": {"Origin": "http://localhost:9"}},
            403,
        ),
        ("POST", "/api/uploads", {"content": b"x", "headers": {"Origin": "null"}}, 403),
        ("POST", "/api/uploads", {"content": b"not a picture"}, 400),
        ("POST", "/api/search", {"json": {"path": "/etc/passwd"}}, 422),
        ("POST", "/api/search", {"json": {"id": 0, "k": 0}}, 422),
        ("POST", "/api/search", {"json": {"id": 0, "like": [{}]}}, 400),
        ("POST", "/api/search", {"json": {"id": 0, "box": [0, 0, 10**30, 10**400]}}, 400),
        ("POST", "/api/search", {"json": {"upload": "stale"}}, 400),
        ("POST", "/api/search", {"json": {"text": "x" * 2_000_000}}, 413),
        ("GET", "/api/images/999", {}, 400),
        ("GET", "/api/map/999", {}, 400),
        ("GET", "/%2e%2e/server.py", {}, 404),
        ("GET", "/openapi.json", {}, 200),
    ],
)
def test_requests_are_checked(client, method, path, options, status):
    response = client.request(method, path, **options)
    assert (
        response.status_code == status and "default-src 'self'" in response.headers["Content-Security-Policy"]
    )
    assert status == 200 or isinstance(response.json()["detail"], str)


def test_an_upload_is_limited_even_without_a_length(client, monkeypatch):
    monkeypatch.setattr(guard, "MAX_UPLOAD_BYTES", 1000)
    assert client.post("/api/uploads", content=iter([encoded(blobs(0))])).status_code == 413


def test_a_wider_address_needs_a_token(cbir, demo):
    assert "--token" in cbir("serve", "--index", demo.collection.path, "--host", "0.0.0.0", code=2).stderr
    client = TestClient(create_app(demo.collection, "open sesame"), base_url="http://photos.example")
    assert [client.get(path).status_code for path in ("/", "/api/info", "/?token=wrong", "/?token=é")] == [
        401
    ] * 4
    assert client.get("/api/info", headers={"Authorization": "Bearer open sesame"}).status_code == 200
    assert (
        "token" not in str(client.get("/?token=open sesame").url)
        and client.get("/api/info").status_code == 200
    )


def test_a_proxy_may_change_the_host_but_other_sites_stay_out(demo):
    client = TestClient(create_app(demo.collection, "open sesame"), base_url="http://127.0.0.1:8000")
    client.get("/?token=open sesame")

    def status(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return client.post(
            "/api/search", json={"id": 0}, headers=named | {"origin": "https://photos.example"}
        ).status_code

    assert status(sec_fetch_site="same-origin") == status(x_forwarded_host="photos.example") == 200
    assert status(x_requested_with="a page") == 200
    assert status() == status(sec_fetch_site="same-site") == status(sec_fetch_site="cross-site") == 403
    assert client.options("/api/search", headers={"origin": "https://photos.example"}).status_code == 403


def test_a_content_outranks_an_id(client, own_demo):
    first, second = own_demo.collection.browse(limit=2)
    assert client.get(f"/api/images/{first.id}?content={second.content}").json()["path"] == second.path
    assert client.get(f"/api/images/{first.id}/original?content={'0' * 32}").status_code == 410
    with open(first.path, "ab") as file:
        file.write(b"more")
    for what in ("original", "thumbnail"):
        assert (
            "has changed"
            in client.get(f"/api/images/{first.id}/{what}?content={first.content}").json()["detail"]
        )


def test_serve_prints_an_address_that_answers(demo):
    command = [sys.executable, "-m", "cbir", "serve", "--index", demo.collection.path, "--port", "0"]
    with subprocess.Popen([*command, "--move-to", "aside"], stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http\S+", server.stderr.readline())[0]
            assert httpx.get(f"{address}api/duplicates", trust_env=False, timeout=60).json()["can_move"]
        finally:
            server.kill()


def test_a_twin_never_stands_in_for_a_file_that_has_gone(client, own_demo):
    twin = shutil.copy(own_demo.photo("coffee1"), own_demo.photo("twin"))
    own_demo.collection.update()
    hit = own_demo.collection.lookup(twin)
    os.remove(twin)
    own_demo.collection.update()
    change = {"id": hit.id, "content": hit.content, "add": ["doomed"]}
    assert client.post("/api/labels", json={"changes": [change]}).json() == [None]
    assert "doomed" not in own_demo.collection.info().labels


def test_no_two_files_share_a_name_in_an_archive():
    paths = ["/a/b/x:y.jpg", "/a/b/X_y.jpg", "/a/b/x_y.jpg", "/a/c/x_y.jpg"]
    assert _names_in_archive(paths) == ["b/x_y.jpg", "b/X_y (2).jpg", "b/x_y (3).jpg", "c/x_y.jpg"]


def test_a_chosen_keeper_outlasts_other_searches_and_heads_every_group(demo, tmp_path):
    (photos := tmp_path.resolve() / "photos").mkdir()
    for name in ("a.jpg", "b.jpg"):
        shutil.copy(demo.photo("coffee1"), photos / name)
    Image.open(photos / "a.jpg").convert("L").save(photos / "grey.png")
    (collection := Collection.create(tmp_path / "index", "hsv")).update(photos)
    client = TestClient(create_app(collection, spares_folder=tmp_path / "aside"), base_url="http://localhost")

    def groups(**filters):
        while (answer := client.get("/api/duplicates", params=filters).json())["groups"] is None:
            assert not answer["error"]
            time.sleep(0.02)
        return [[Path(image["path"]).name for image in group["images"]] for group in answer["groups"]]

    assert groups() == [["a.jpg", "b.jpg"], ["a.jpg", "grey.png"]]
    client.post("/api/duplicates/keeper", json={"id": collection.lookup(photos / "b.jpg").id})
    assert groups(before="1990") == [] and client.get("/api/duplicates/spares").status_code == 400
    assert groups() == [["b.jpg", "a.jpg"], ["b.jpg", "grey.png"]]
    shutil.copy(photos / "grey.png", photos / "later.png")
    collection.update()
    everything = {"pictures": [{"id": hit.id} for hit in collection.browse()]}
    assert client.post("/api/duplicates/move", json=everything).json()["moved"] == [str(photos / "a.jpg")]
    assert ["grey.png", "later.png"] in groups()
