"""Finding pictures by their content, with paths deciding only among copies."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from cbir.images.fingerprint import NO_PIXELS, Fingerprint
from cbir.images.walk import SEPARATOR
from cbir.store.catalogue import Catalogue
from cbir.store.files import State

Seeker = TypeVar("Seeker", bound=Hashable)
Offer = TypeVar("Offer", bound=Hashable)

_TRAILING_NAMES = (None, 6, 4, 3, 2, 1, 0)  # How much of two paths must agree, from all to nothing.


class Claim(NamedTuple):
    """A picture as labels remember it."""

    path: bytes
    fingerprint: Fingerprint


def _ending(path: bytes, n_names: int | None) -> Hashable:
    if n_names is None:
        return path
    return tuple(path.split(SEPARATOR)[-n_names:]) if n_names else ()


def pair_by_key(
    seekers: Iterable[tuple[Seeker, Hashable, bytes]], offers: Iterable[tuple[Offer, Hashable, bytes]]
) -> dict[Seeker, Offer]:
    """Pair entries of (name, key, path) one to one by equal keys, those whose paths end most alike first.

    A name may come with several keys. Among equals, the first offer is taken.
    """
    seekers, offers = list(seekers), list(offers)
    shared = {key for _, key, _ in seekers} & {key for _, key, _ in offers}
    pairs: dict[Seeker, Offer] = {}
    taken: set[Offer] = set()
    for n_names in _TRAILING_NAMES:
        seekers = [entry for entry in seekers if entry[0] not in pairs and entry[1] in shared]
        waiting = defaultdict(list)
        for name, key, path in reversed(offers if seekers else []):
            if key in shared and name not in taken:
                waiting[key, _ending(path, n_names)].append(name)
        for seeker, key, path in seekers:
            queue = waiting.get((key, _ending(path, n_names)), [])
            while queue and seeker not in pairs:
                if (name := queue.pop()) not in taken:
                    pairs[seeker] = name
                    taken.add(name)
    return pairs


def picture_keys(fingerprint: Fingerprint) -> list[Hashable]:
    """Return what two files of the very same picture share: their bytes, or else their pixels."""
    keys: list[Hashable] = [fingerprint.content] if fingerprint.is_known else []
    return keys if fingerprint.pixels == NO_PIXELS else [*keys, fingerprint.pixels]


def find_claimed(catalogue: Catalogue, claims: Sequence[Claim], taken: Container[int] = ()) -> dict[int, int]:
    """Return a file id for each claim, by its number, whose picture is in the catalogue.

    Each gets a file of its own, and one that is `taken` only if it still has the claim's very path.
    """
    numbers = np.array([(*claim.fingerprint.content, claim.fingerprint.pixels) for claim in claims], np.int64)
    files = {file.id: file for file in catalogue.files(catalogue.resembling(numbers.reshape(-1, 3)))}
    offers = [
        (file.id, key, file.path)
        for file in sorted(files.values(), key=lambda file: file.missing)
        for key in picture_keys(file.fingerprint)
    ]
    offers += [
        (id_, content, files[id_].path) for id_, content in catalogue.former_contents() if id_ in files
    ]
    # A file that is about to be read may turn out to be the very one that is claimed.
    pending = catalogue.files(catalogue.ids(State.PENDING, missing=False)) if offers else []
    unread = {file.path for file in pending if not file.fingerprint.is_known}
    seekers = [
        (number, key, claim.path)
        for number, claim in enumerate(claims)
        if claim.path not in unread
        for key in picture_keys(claim.fingerprint)
    ]
    in_place = {(key, path): file_id for file_id, key, path in reversed(offers)}
    found = {number: in_place[key, path] for number, key, path in seekers if (key, path) in in_place}
    used = set(found.values())
    free = (offer for offer in offers if offer[0] not in taken and offer[0] not in used)
    return found | pair_by_key((seeker for seeker in seekers if seeker[0] not in found), free)


def copies_of(catalogue: Catalogue, ids: Sequence[int], unfit: Container[int]) -> dict[int, int]:
    """Return a present file with the same picture for each of some files that has one, bar the `unfit`."""
    candidates = catalogue.files(catalogue.resembling(catalogue.fingerprints(ids)))
    offers = [file for file in candidates if not file.missing and file.id not in unfit]
    return pair_by_key(
        (
            (file.id, key, file.path)
            for file in catalogue.files(ids)
            for key in picture_keys(file.fingerprint)
        ),
        ((file.id, key, file.path) for file in offers for key in picture_keys(file.fingerprint)),
    )
