"""Images grouped with their captions: the unit of sampling and of the validation split in image recipes."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from anytell.inputs.corpora import Caption, read_captions
from anytell.training.data.datasets import DataSource


class CaptionedImage(NamedTuple):
    path: Path
    captions: tuple[str, ...]


def group_captions_by_image(captions: Iterable[Caption]) -> list[tuple[Path, list[Caption]]]:
    """Return each image's path and captions, in order of first occurrence."""
    groups = defaultdict(list)
    for caption in captions:
        groups[caption.image].append(caption)
    return list(groups.items())


def collect_captioned_images(captions: Iterable[Caption]) -> list[CaptionedImage]:
    """Return each image with the texts of its captions, which should all be in one language."""
    return [
        CaptionedImage(path, tuple(caption.text for caption in group))
        for path, group in group_captions_by_image(captions)
    ]


def read_english_captioned_images(sources: Iterable[DataSource]) -> list[CaptionedImage]:
    """Return each source's fraction of its images, with their English captions."""
    images = []
    for source in sources:
        images += source.sample_items(collect_captioned_images(read_captions(source.path, "en", split=source.split)))
    return images
