import os
import shutil
from typing import NamedTuple

import pytest
from typer.testing import CliRunner
from worlds import write_textures

from cbir import Collection
from cbir.cli.app import app
from cbir.demo import write_demo


class Demo(NamedTuple):
    folder: object
    collection: Collection
    queries: list

    def photo(self, name):
        return str(self.folder / "photos" / f"{name}.jpg")


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Six labelled views each of twelve photos, with the default features. Tests only read it."""
    folder = tmp_path_factory.mktemp("demo").resolve()
    queries = write_demo(folder)
    collection = Collection.create(folder / "index.cbir")
    collection.update(folder / "photos", folder / "labels.csv")
    return Demo(folder, collection, list(map(str, queries)))


@pytest.fixture
def own_demo(demo, tmp_path):
    """A copy of the demo to change."""
    folder = shutil.copytree(demo.folder, tmp_path.resolve() / "demo")
    queries = [str(folder / "queries" / os.path.basename(query)) for query in demo.queries]
    return Demo(folder, Collection.open(folder / "index.cbir"), queries)


@pytest.fixture
def cbir(tmp_path, monkeypatch):
    """Run the command in an empty folder, check its exit code, and return the result."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CBIR_INDEX", raising=False)

    def run(*arguments, code=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture(scope="session")
def _textures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("textures").resolve()
    write_textures(folder / "photos")
    Collection.create(folder / "index.cbir").update(folder / "photos")
    return folder


@pytest.fixture
def textures(_textures, tmp_path):
    """Thirty unlabelled pictures of each of ten kinds, in the test's folder: enough for a graph."""
    folder = shutil.copytree(_textures, tmp_path.resolve(), dirs_exist_ok=True)
    (collection := Collection.open(folder / "index.cbir")).update()
    return collection, {str(path): f"kind{path.name[0]}" for path in sorted((folder / "photos").iterdir())}
