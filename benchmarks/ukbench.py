"""The UKBench score."""

from cbir import Collection


def ukbench_score(collection: Collection, paths: list[str]) -> float:
    """Count an object's four views among the top four hits. In `paths` they are consecutive."""
    objects = {path: number // 4 for number, path in enumerate(paths)}
    results = zip(paths, collection.search_many(paths, 4, include_self=True), strict=True)
    return sum(objects.get(hit.path) == objects[path] for path, hits in results for hit in hits) / len(paths)
