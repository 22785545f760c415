"""Whatever happens to a library, each label is on its own picture or recoverable, and never on another."""

import contextlib
import csv
import io
import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from pictures import blobs, encoded, with_comment
from PIL import Image, ImageEnhance

from cbir import CbirError, Collection, Feature

NAMES = [f"{folder}{number}.jpg" for folder in ("", "card/") for number in range(4)]
names = st.sampled_from(NAMES)


class Failing(Feature):
    name = "failing"

    def extract(self, pictures):
        raise CbirError("no space left")


class Library(RuleBasedStateMachine):
    """Picture n has the label str(n). A version is a picture with its edits, whatever the metadata."""

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp()).resolve()
        self.photos, self.away = self.home / "photos", self.home / "away"
        (self.photos / "card").mkdir(parents=True)
        self.collection = Collection.create(self.home / "index", "hsv")
        self.serial, self.is_mounted = 0, True
        self.disk = {}  # name: (picture, version)
        self.indexed = {}  # As the last update saw it.
        self.labelled = {}  # picture: the version that last showed its label
        self.bin = []  # (picture, version, content) of what was deleted or overwritten

    def teardown(self):
        shutil.rmtree(self.home)

    def fresh(self):
        self.serial += 1
        return self.serial

    def can_reach(self, *some):
        return self.is_mounted or not any(name.startswith("card/") for name in some)

    def has(self, name):
        return name in self.disk and self.can_reach(name)

    def discard(self, name):
        if name in self.disk:
            self.bin.append((*self.disk.pop(name), (self.photos / name).read_bytes()))
            (self.photos / name).unlink()

    def write(self, name, picture, version, content):
        if self.can_reach(name):
            self.discard(name)
            (self.photos / name).write_bytes(content)
            self.disk[name] = picture, version

    @initialize()
    def begin(self):
        for name in NAMES[::2]:
            self.add_or_reuse_a_name(name)
        self.label_all()

    @rule(name=names)
    def add_or_reuse_a_name(self, name):
        picture = self.fresh()
        self.write(name, picture, picture, encoded(blobs(picture, (96, 72)), "JPEG", quality=90))

    @rule(source=names, to=names)
    def copy(self, source, to):
        if self.has(source) and source != to:
            self.write(to, *self.disk[source], (self.photos / source).read_bytes())

    @rule(source=names, to=names)
    def move(self, source, to):
        if self.has(source) and source != to and self.can_reach(to):
            self.discard(to)
            (self.photos / source).rename(self.photos / to)
            self.disk[to] = self.disk.pop(source)

    @rule(first=names, second=names)
    def swap(self, first, second):
        if self.has(first) and self.has(second) and first != second:
            (self.photos / first).rename(self.home / "swap")
            (self.photos / second).rename(self.photos / first)
            (self.home / "swap").rename(self.photos / second)
            self.disk[first], self.disk[second] = self.disk[second], self.disk[first]

    @rule(name=names)
    def rewrite_metadata(self, name):
        if self.has(name):
            self.write(
                name, *self.disk[name], with_comment((self.photos / name).read_bytes(), str(self.fresh()))
            )

    @rule(name=names)
    def edit_pixels(self, name):
        if self.has(name):
            version = self.fresh()
            darker = ImageEnhance.Brightness(Image.open(self.photos / name)).enhance(0.95 - version / 1000)
            self.write(name, self.disk[name][0], version, encoded(darker, "JPEG", quality=90))

    @rule(name=names)
    def delete(self, name):
        if self.has(name):
            self.discard(name)

    @precondition(lambda self: self.bin)
    @rule(number=st.integers(0, 99), name=names)
    def restore(self, number, name):
        self.write(name, *self.bin[number % len(self.bin)])

    @rule(leave_mount_point=st.booleans())
    def mount_or_unmount(self, leave_mount_point):
        if self.is_mounted:
            (self.photos / "card").rename(self.away)
            if leave_mount_point:
                (self.photos / "card").mkdir()
        else:
            shutil.rmtree(self.photos / "card", ignore_errors=True)
            self.away.rename(self.photos / "card")
        self.is_mounted = not self.is_mounted

    def note_update(self):
        self.indexed = {name: shown for name, shown in self.disk.items() if self.can_reach(name)}
        showing = {self.indexed[name] for name, labels in self.shown().items() if labels}
        for picture, version in self.labelled.items():
            if (picture, version) in self.indexed.values():
                assert any(picture == shown for shown, _ in showing), "a label did not follow its picture"
        self.labelled |= dict(showing)

    @rule()
    def update(self):
        self.collection.update(self.photos)
        self.note_update()

    @rule()
    def label_all(self):
        self.update()
        new = {name: shown for name, shown in self.indexed.items() if shown[0] not in self.labelled}
        self.collection.set_labels({self.photos / name: str(picture) for name, (picture, _) in new.items()})
        self.labelled |= dict(new.values())

    @rule()
    def prune(self):
        self.collection.prune(force=True)

    @rule()
    def rebuild(self):
        self.collection.rebuild(force=True)
        self.note_update()

    @precondition(lambda self: any(map(self.has, NAMES)))
    @rule()
    def fail_to_rebuild(self):
        with contextlib.suppress(CbirError):
            self.collection.rebuild(features=["hsv", Failing()], force=True)
        assert "failing" not in self.collection.info().features

    @rule()
    def start_again_from_the_labels(self):
        shutil.rmtree(self.home / "index/data")
        (self.home / "index/manifest.json").unlink()
        self.collection = Collection(self.home / "index")
        self.collection.rebuild(self.photos, features="hsv")
        self.note_update()

    def shown(self):
        hits = self.collection.browse()
        return {Path(hit.path).relative_to(self.photos).as_posix(): hit.labels for hit in hits}

    @invariant()
    def no_label_is_on_another_picture(self):
        shown = self.shown()
        assert shown.keys() == self.indexed.keys()
        assert all(labels in ([], [str(self.indexed[name][0])]) for name, labels in shown.items())

    @invariant()
    def no_label_is_lost(self):
        self.collection.export_labels(table := io.StringIO())
        rows = list(csv.DictReader(table.getvalue().splitlines()))
        assert {row["labels"] for row in rows} == set(map(str, self.labelled))
        assert len({row["path"] for row in rows}) == len(rows) and self.collection.verify() == []


TestLibrary = Library.TestCase
TestLibrary.settings = settings(
    max_examples=12, stateful_step_count=50, deadline=None, derandomize=True, database=None
)
