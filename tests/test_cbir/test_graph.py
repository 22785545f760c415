"""The neighbour graph, and the ranking and tagging that lean on it."""

import shutil
from pathlib import Path

import naive
import numpy as np
import pytest
from pictures import names, subjects
from worlds import scan, texture

from cbir import CbirError, Collection
from cbir.features.vectors import unit_length
from cbir.indexing import staleness
from cbir.retrieval import graph
from cbir.retrieval.edges import Neighbours
from etree import FlatIndex


def label_three_kinds(collection, kinds):
    chosen = {
        path: kind for path, kind in kinds.items() if kind[-1] in "147" and Path(path).stem[2:] in "0123456"
    }
    collection.set_labels(chosen)
    return chosen


def test_places_sketch_the_diffusion_that_a_dense_matrix_gives(monkeypatch):
    neighbours = Neighbours.within(FlatIndex.build(unit_length(naive.clustered(300, 12))), 1)
    edges = np.zeros((300, 300))
    np.put_along_axis(edges, neighbours.nodes, neighbours.cosines.clip(min=0.01) ** 3, 1)
    adjacency = np.minimum(edges, edges.T) + 0.1 * (edges + edges.T)
    np.testing.assert_allclose(neighbours.adjacency().toarray(), adjacency, rtol=1e-5)
    roots = np.sqrt(adjacency.sum(axis=1))
    walk = np.linalg.matrix_power(0.2 * np.eye(300) + 0.8 * adjacency / np.outer(roots, roots), 8)
    exact = unit_length(walk - np.outer(roots, roots) / (roots @ roots))
    places = graph._diffused(neighbours)
    assert np.abs(places @ places.T - exact @ exact.T).mean() < 0.12


def test_the_graph_follows_updates_and_a_new_kind_gets_its_own_place(textures, tmp_path, monkeypatch):
    monkeypatch.setattr(staleness, "_MOST_DRIFT", 9)  # New models would bring a new graph.
    collection, kinds = textures
    built = collection._graphs.of(collection._reader.snapshot()).key
    for seed in range(20):
        scan(seed).save(tmp_path / "photos" / f"scan{seed}.png")
    texture(3, 99).save(tmp_path / "photos" / "3-99.png")
    Path(next(iter(kinds))).unlink()
    collection.update()
    snapshot = (collection := Collection.open(collection.path))._reader.snapshot()
    attached, rows = collection._graphs.of(snapshot), np.flatnonzero(snapshot.present)
    assert attached.key == built
    first = np.array([Path(snapshot.path(row)).name[0] for row in rows])
    overlaps = attached.places(rows) @ attached.places(rows).T
    assert (
        overlaps[first == "s"][:, first == "s"].mean() > 0.8
        and overlaps[first == "3"][:, first == "3"].mean(axis=1).min() > 0.5
    )
    assert set(subjects(collection.search(scan(50), 15))) == {"scan"}
    for seed in range(20, 45):
        scan(seed).save(tmp_path / "photos" / f"scan{seed}.png")
    collection.update()
    assert collection._graphs.of(collection._reader.snapshot()).key != built


def test_a_lost_or_damaged_graph_is_built_again_alike(textures):
    collection, _ = textures
    before = collection.search(texture(2, 77), 20)
    assert {name[0] for name in names(before)} == {"2"}
    for path in (collection.path / "cache").glob("graph-*"):
        shutil.copytree(collection.path, other := collection.path.with_name("other.cbir"), dirs_exist_ok=True)
        (other / "cache" / path.name).write_bytes(path.read_bytes()[:-999] + bytes(999))
    scores = {hit.path: hit.score for hit in Collection.open(other).search(texture(2, 77), 30)}
    assert [scores[hit.path] for hit in before] == pytest.approx([hit.score for hit in before], abs=1e-3)


def test_a_few_labels_go_to_their_own_kinds_alone(textures):
    collection, kinds = textures
    chosen = label_three_kinds(collection, kinds)
    rest = [path for path in kinds if path not in chosen]
    given = {
        path: [tag.label for tag in tags] for path, tags in zip(rest, collection.tag_many(rest), strict=True)
    }
    assert np.mean([given[path] == [kinds[path]] for path in rest if kinds[path] in chosen.values()]) > 0.9
    assert np.mean([bool(given[path]) for path in rest if kinds[path] not in chosen.values()]) < 0.05
    assert [tag.label for tag in collection.tag(texture(4, 99))] == ["kind4"] and not collection.tag(
        texture(5, 99)
    )


@pytest.mark.parametrize("is_indexed", [False, True])
def test_another_domain_gets_no_label(textures, tmp_path, is_indexed):
    collection, kinds = textures
    collection.set_labels(kinds)
    (tmp_path / "scans").mkdir()
    for seed in range(20):
        scan(seed).save(tmp_path / "scans" / f"{seed}.png")
    if is_indexed:
        collection.update(tmp_path / "scans")
    assert not any(collection.tag_many(sorted((tmp_path / "scans").iterdir())))
    assert all(collection.tag_many([texture(kind, 99) for kind in range(10)]))


def test_a_labelled_picture_is_suggested_for_a_second_label(textures):
    collection, kinds = textures
    label_three_kinds(collection, kinds)
    mine, stranger = ([path for path in kinds if kinds[path] == kind][-1] for kind in ("kind4", "kind5"))
    collection.add_labels({mine: "favourite", stranger: "favourite"})
    found = [hit.path for hit in collection.search(label="kind4", suggest=True, k=23)]
    assert mine in found and stranger not in found


def test_dislikes_alone_do_not_bury_other_views(demo):
    plain = demo.collection.search(demo.photo("coffee1"), 12)
    disliked = [hit for hit in plain if "coffee" not in hit.path][:3]
    refined = demo.collection.search(demo.photo("coffee1"), 12, unlike=[hit.item for hit in disliked])
    assert refined[0].id == plain[0].id and subjects(refined[:5]) == ["coffee"] * 5
    assert not {hit.id for hit in refined} & {hit.id for hit in disliked}


def test_verified_hits_may_be_none(cbir, demo):
    hits = demo.collection.search(demo.queries[1], 30, verified=True)
    assert hits and all(hit.match for hit in hits) and set(subjects(hits)) == {"chelsea"}
    texture(1, 1, 300).save("other.png")
    assert cbir("query", "other.png", "--verified", "--index", demo.collection.path).stdout == "No hits.\n"
    with pytest.raises(CbirError, match="such as sift"):
        demo.collection.search(demo.queries[1], features="hsv", verified=True)


def test_a_notebook_shows_hits_as_pictures_and_labels_as_text(own_demo):
    own_demo.collection.add_labels({own_demo.photo("coffee2"): "<script>"})
    page = own_demo.collection.search(own_demo.photo("coffee1"), 5)._repr_html_()
    assert page.count("data:image/jpeg;base64,") == 5 and "&lt;script&gt;" in page and "<script>" not in page


def test_a_single_example_speaks_only_for_its_surroundings(textures):
    collection, kinds = textures
    collection.set_labels({next(iter(kinds)): "first"})
    tagged = [kinds[path] for path, tags in zip(kinds, collection.tag_many(list(kinds)), strict=True) if tags]
    assert len(tagged) > 10 and tagged.count("kind0") > 0.75 * len(tagged)
