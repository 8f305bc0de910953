"""Orders and subsets that depend on ids and the seed alone."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from lit_hallu.data.photos import Photo, in_order
from lit_hallu.files import digest

T = TypeVar("T")


def shuffled(items: Iterable[T], identify: Callable[[T], object], seed: int, purpose: str) -> list[T]:
    """The items in the order of their identities' hashes, so that a smaller subset lies inside a larger one."""
    return sorted(items, key=lambda item: digest(seed, purpose, identify(item)))


def sorted_photos(photos: Iterable[Photo]) -> list[Photo]:
    return sorted(photos, key=lambda photo: (in_order(photo.stable_id), in_order(photo.id)))


def shuffled_photos(photos: Iterable[Photo], seed: int, purpose: str) -> list[Photo]:
    return shuffled(sorted_photos(photos), lambda photo: photo.stable_id, seed, purpose)


def first_photos(photos: Iterable[Photo], limit: int | None, seed: int, purpose: str) -> list[Photo]:
    return sorted_photos(shuffled_photos(photos, seed, purpose)[:limit])
