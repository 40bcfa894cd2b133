"""Readers for caption datasets: tables, COCO and Karpathy JSON, JSON Lines, Flickr8k and sidecar files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from anytell.errors import InputError
from anytell.inputs.corpora.common import (
    IMAGE_COLUMN_NAMES,
    LANGUAGE_COLUMN_NAMES,
    TEXT_COLUMN_NAMES,
    clean_text,
    find_file,
    get_corpus_stem,
    infer_language,
    parse_language_cell,
    read_json,
    read_lines,
    require_nonempty,
)
from anytell.inputs.files import normalize_filename, read_text
from anytell.inputs.folders import MEDIA_SUFFIXES
from anytell.inputs.languages import normalize_language
from anytell.inputs.tables import read_table

_SPLIT_ALIASES = {"train": ("train", "restval"), "val": ("val", "validation", "dev"), "test": ("test",)}
_SPLIT_FILENAME_TEMPLATES = ("{}.tsv", "{}.csv", "{}.json", "{}.jsonl", "Flickr_8k.{}Images.txt")
_UNSPLIT_FILENAMES = (
    *("metadata.jsonl", "metadata.csv"),
    *("captions.tsv", "captions.csv", "captions.txt", "Flickr8k.token.txt"),
)
_MEDIA_DIRECTORY_NAMES = ("images", "clips", "videos", "flicker8k_dataset", "flickr8k_dataset", "flickr30k-images")
_FLICKR_TEXT_DIRECTORY = "flickr8k_text"  # extracted from Flickr8k's archive of captions and split lists
_FLICKR_TOKEN_LINE = re.compile(r"([^\t]+?)(?:\.\d)?#\d+\s+(.*)")  # one filename in Flickr8k ends in ".jpg.1"
_FLICKR_SPLIT_LIST = re.compile(r"flickr_?8k\.(train|dev|test)images")


@dataclass(frozen=True, slots=True)
class Caption:
    image: Path
    lang: str
    text: str
    image_id: int | str | None = field(default=None, compare=False)  # None if the annotation file has no IDs


class Annotation(NamedTuple):
    """A caption record before validation and path resolution."""

    filename: str
    text: str
    lang: str | None = None
    image_id: int | str | None = None


def read_captions(
    path: str | Path, lang: str | None = None, *, split: str = "train", images: str | Path | None = None
) -> list[Caption]:
    """Read the captions of a file or directory in order. Image paths are resolved, but need not exist.

    `lang` filters a file that declares its languages, and otherwise specifies the language. `split` (train, val or
    test) selects from a dataset with several splits. `images` is the base directory of the image filenames.
    """
    path = _find_annotation_path(Path(path), split) if Path(path).is_dir() else Path(path)
    annotations = [annotation for annotation in _read_annotations(path, split) if annotation.text.strip()]
    require_nonempty(annotations, path, "captions")
    if invalid := next((annotation for annotation in annotations if not annotation.filename), None):
        raise InputError(f"{path}: caption {invalid.text[:60]!r} has no image filename")
    has_languages = any(annotation.lang for annotation in annotations)
    if has_languages and (invalid := next((annotation for annotation in annotations if not annotation.lang), None)):
        raise InputError(
            f"{path}: a caption of {invalid.filename} has no language; expected a language on all captions or on none"
        )
    lang = lang and normalize_language(lang)
    sample_texts = [annotation.text for annotation in annotations[:200]]
    default_lang = annotations[0].lang or infer_language(path, sample_texts, lang) or "en"
    directories = [Path(images)] if images else _find_media_directories(path)
    filenames = {annotation.filename for annotation in annotations}
    media_paths = {filename: _resolve_media_path(filename, directories) for filename in filenames}
    captions = [
        Caption(
            media_paths[annotation.filename],
            parse_language_cell(annotation.lang, path) if annotation.lang else default_lang,
            clean_text(annotation.text),
            annotation.image_id,
        )
        for annotation in annotations
    ]
    captions = [caption for caption in captions if not lang or caption.lang == lang]
    require_nonempty(captions, path, f"captions in {lang}")
    return captions


def _find_annotation_path(directory: Path, split: str) -> Path:
    """Return the annotation file for `split` in `directory`, or the directory itself if it uses sidecar files."""
    split_names = _SPLIT_ALIASES.get(split, (split,))
    all_split_names = [name for aliases in _SPLIT_ALIASES.values() for name in aliases]
    for templates in _SPLIT_FILENAME_TEMPLATES, ("{}",):
        if path := find_file(directory, (template.format(name) for name in split_names for template in templates)):
            return _find_annotation_path(path, split) if path.is_dir() else path
        if find_file(directory, (template.format(name) for name in all_split_names for template in templates)):
            raise InputError(f"{directory} contains dataset splits, but no {split} split")
        if path := find_file(directory, _UNSPLIT_FILENAMES):
            return path
    text_directory = find_file(directory, [_FLICKR_TEXT_DIRECTORY])
    return _find_annotation_path(text_directory, split) if text_directory and text_directory.is_dir() else directory


def _read_annotations(path: Path, split: str) -> list[Annotation]:
    suffix = normalize_filename(path).suffix
    if path.is_dir():
        return list(_read_sidecars(path))
    if suffix in (".json", ".jsonl"):
        return _read_json_annotations(path, split)
    if _FLICKR_SPLIT_LIST.fullmatch(get_corpus_stem(path)):
        if not (token_path := find_file(path.parent, ["Flickr8k.token.txt"])):
            raise InputError(f"{path} is a Flickr8k split list; expected Flickr8k.token.txt in the same directory")
        split_filenames = set(read_lines(path))
        return [annotation for annotation in _read_flickr_tokens(token_path) if annotation.filename in split_filenames]
    if suffix in (".txt", ".token") and _FLICKR_TOKEN_LINE.match(read_text(path).lstrip().partition("\n")[0]):
        return list(_read_flickr_tokens(path))
    table = read_table(path)
    if header_match := table.find_columns(IMAGE_COLUMN_NAMES, TEXT_COLUMN_NAMES, LANGUAGE_COLUMN_NAMES):
        return [Annotation(filename, text, lang) for filename, text, lang in table.iter_records(*header_match)]
    return [
        Annotation(filename, text) for filename, text in table.select_columns(IMAGE_COLUMN_NAMES, TEXT_COLUMN_NAMES)
    ]


def _read_flickr_tokens(path: Path) -> Iterator[Annotation]:
    for line in read_lines(path):
        if not (match := _FLICKR_TOKEN_LINE.fullmatch(line + " ")):
            raise InputError(f"{path}: expected a line like 'name.jpg#0<tab>caption', got {line[:60]!r}")
        yield Annotation(match[1], match[2])


def _read_sidecars(directory: Path) -> Iterator[Annotation]:
    paths = [
        path
        for path in sorted(directory.rglob("*"))
        if not any(component.startswith(".") for component in path.relative_to(directory).parts)
    ]
    sidecars = {path.with_suffix(""): path for path in paths if path.suffix.lower() in (".txt", ".caption")}
    for path in paths:
        if path.suffix.lower() in MEDIA_SUFFIXES and path.with_suffix("") in sidecars:
            for line in read_lines(sidecars[path.with_suffix("")]):
                yield Annotation(str(path.relative_to(directory)), line)


def _read_json_annotations(path: Path, split: str) -> list[Annotation]:
    data = read_json(path)
    try:
        if isinstance(data, list):
            annotations = [annotation for record in data for annotation in _parse_record(record)]
        else:
            annotations = list(_parse_coco(data) if "annotations" in data else _parse_karpathy(data, split))
    except KeyError as error:
        raise InputError(f"{path} is not a known caption format: missing key {error}") from None
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a known caption format: unexpected JSON value type ({error})") from None
    for annotation in annotations:
        if not all(isinstance(value, str) for value in (annotation.filename, annotation.text, annotation.lang or "")):
            raise InputError(f"{path}: filename, caption and language must be strings, got {str(annotation[:3])[:100]}")
    return annotations


def _parse_record(record: dict) -> Iterator[Annotation]:
    """Parse a Hugging Face imagefolder metadata record or a ZeroNLG annotation."""
    record = {key.strip().lower(): value for key, value in record.items()}
    filename, texts = (
        record[next((key for key in aliases if key in record), aliases[0])]
        for aliases in (IMAGE_COLUMN_NAMES, TEXT_COLUMN_NAMES)
    )
    lang = next((record[key] for key in LANGUAGE_COLUMN_NAMES if key in record), None)
    if not isinstance(texts, list):
        texts = [texts]
    for text in texts:
        yield Annotation(filename, "" if text is None else text, lang, record.get("image_id"))


def _parse_coco(data: dict) -> Iterator[Annotation]:
    filenames_by_id = {image["id"]: image["file_name"] for image in data["images"]}
    for record in data["annotations"]:
        yield Annotation(filenames_by_id.get(record["image_id"], ""), record["caption"], None, record["image_id"])


def _parse_karpathy(data: dict, split: str) -> Iterator[Annotation]:
    for image in data["images"]:
        if image["split"].lower() in _SPLIT_ALIASES.get(split, (split,)):
            filename = str(Path(image.get("filepath", ""), image["filename"]))
            for sentence in image["sentences"]:
                text = sentence.get("raw") or " ".join(sentence["tokens"])
                yield Annotation(filename, text, None, image.get("cocoid", image.get("imgid")))


def _find_media_directories(annotation_path: Path) -> list[Path]:
    """Return the candidate base directories of the media files, in search order."""
    if annotation_path.is_dir():
        return [annotation_path]
    roots, stem = [annotation_path.parent], get_corpus_stem(annotation_path)
    if stem == "metadata":
        return roots
    for ancestor in annotation_path.absolute().parents[:4]:
        if ancestor.name.lower() in ("annotations", _FLICKR_TEXT_DIRECTORY):
            roots.append(ancestor.parent)
    names = (*_MEDIA_DIRECTORY_NAMES, stem.rpartition("_")[2])  # the images of captions_val2017.json are in val2017/
    candidates = [find_file(root, [name]) for root in roots for name in names]
    # The Flickr8k image archive may extract into two nested directories.
    candidates += [find_file(path, _MEDIA_DIRECTORY_NAMES) for path in candidates if path and "8k" in path.name]
    return [path for path in candidates if path and path.is_dir()] + roots


def _resolve_media_path(filename: str, directories: list[Path]) -> Path:
    """Return the first existing path of `filename` in `directories`, or its path in the first directory."""
    filename = filename.strip().replace("\\", "/")
    paths = (directory / filename for directory in directories)
    return next(filter(os.path.exists, paths), directories[0] / filename)
