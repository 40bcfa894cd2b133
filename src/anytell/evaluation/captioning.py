"""Evaluation of captioning, retrieval and attribution on images, videos or precomputed image embeddings."""

import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from anytell.errors import InputError, UsageError
from anytell.evaluation.metrics import (
    caption_scores,
    compute_confidence_auroc,
    compute_per_image_cider,
    compute_retrieval_recall,
    import_optional_module,
)
from anytell.inputs.corpora import Caption, read_captions
from anytell.inputs.media import DEFAULT_FRAME_COUNT

if TYPE_CHECKING:
    from anytell.runtime.image_encoder import ImageFeatures
    from anytell.runtime.model import Model
    from anytell.runtime.results import Result

_IMAGE_CHUNK_SIZE = 256  # maximum number of images whose features are in memory at once


@dataclass(frozen=True)
class CaptionDataset:
    """Images with reference captions. An image is identified by its index in `files`."""

    files: list[Path]
    image_ids: list[int | str | None]  # COCO image IDs, or None if the annotations have none
    references: dict[str, dict[int, list[str]]]  # language -> image index -> captions
    embeddings: np.ndarray | None = None  # precomputed image embeddings; if set, `files` are not read

    def iter_image_features(self, model: Model, vision: str | None, frames: int) -> Iterator[dict[int, ImageFeatures]]:
        """Encode each image once, and yield the features in chunks, keyed by image index."""
        with tqdm(total=len(self.files), unit="image", disable=None, leave=False) as progress:
            for start in range(0, len(self.files), _IMAGE_CHUNK_SIZE):
                chunk = slice(start, start + _IMAGE_CHUNK_SIZE)
                if self.embeddings is None:
                    image_features = model.look(self.files[chunk], vision=vision, frames=frames)
                else:
                    image_features = model.sights(self.embeddings[chunk], vision=vision)
                yield dict(enumerate(image_features, start))
                progress.update(len(image_features))


def read_caption_dataset(
    path: Path,
    *,
    references_path: Path | None = None,
    image_directory: Path | None = None,
    split: str = "test",
    limit: int | None = None,
) -> CaptionDataset:
    """Read the first `limit` images of a caption file or directory, or of a .npz archive of image embeddings.

    An archive has the arrays `images` (filenames) and `image_vectors`. Its captions are read from `references_path`,
    which defaults to the archive's directory. If `path` has captions whose images are missing, and its directory
    contains exactly one archive, the embeddings in that archive are used.
    """
    is_archive = path.suffix.lower() == ".npz"
    if references_path and not is_archive:
        raise UsageError(f"--references {references_path} requires --data to be a .npz of embeddings, got {path}")
    embeddings_by_name = _read_image_embeddings(path) if is_archive else None
    captions_path = references_path or (path.parent if is_archive else path)
    captions = read_captions(captions_path, split=split, images=image_directory)
    if embeddings_by_name is None and not captions[0].image.exists():
        archive_paths = list((path if path.is_dir() else path.parent).glob("*.npz"))
        if len(archive_paths) == 1:
            embeddings_by_name = _read_image_embeddings(archive_paths[0])
    caption_by_file: dict[Path, Caption] = {caption.image: caption for caption in captions}
    files = list(caption_by_file)[:limit]
    if embeddings_by_name is None:
        missing_files = [file for file in files if not file.exists()]
        reason = "does not exist; pass --images DIRECTORY"
    else:
        missing_files = [file for file in files if file.name not in embeddings_by_name]
        reason = "has no embedding in the .npz archive"
    if missing_files:
        raise InputError(f"{missing_files[0]} {reason} ({len(missing_files)} of {len(files)} images are missing)")
    image_indices = {file: index for index, file in enumerate(files)}
    references: dict[str, dict[int, list[str]]] = {}
    for caption in captions:
        if caption.image in image_indices:
            references.setdefault(caption.lang, {}).setdefault(image_indices[caption.image], []).append(caption.text)
    embeddings = None if embeddings_by_name is None else np.stack([embeddings_by_name[file.name] for file in files])
    return CaptionDataset(files, [caption_by_file[file].image_id for file in files], references, embeddings)


def _read_image_embeddings(path: Path) -> dict[str, np.ndarray]:
    """Read a .npz archive into a mapping from image filename to embedding."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            names, embeddings = archive["images"], archive["image_vectors"]
    except (KeyError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path}: expected a .npz with arrays images and image_vectors: {error}") from None
    if embeddings.ndim != 2 or names.shape != embeddings.shape[:1] or embeddings.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: expected image_vectors to be a numeric matrix with one row per element of images "
            f"(shape {names.shape}), got dtype {embeddings.dtype} and shape {embeddings.shape}"
        )
    embeddings_by_name = {Path(name).name: row for name, row in zip(names.astype(str), embeddings, strict=True)}
    if len(embeddings_by_name) < len(names):
        raise InputError(
            f"{path}: expected unique filenames in images, got {len(embeddings_by_name)} distinct in {len(names)}"
        )
    return embeddings_by_name


def generate_captions(
    model: Model,
    dataset: CaptionDataset,
    languages: Sequence[str],
    *,
    vision: str | None = None,
    frames: int = DEFAULT_FRAME_COUNT,
    beams: int | None = None,
) -> dict[str, dict[int, Result]]:
    """Caption each image in each of `languages` in which it has references. Return language -> index -> result."""
    predictions: dict[str, dict[int, Result]] = {lang: {} for lang in languages}
    for chunk in dataset.iter_image_features(model, vision, frames):
        for lang, captions in predictions.items():
            if image_indices := [index for index in chunk if index in dataset.references[lang]]:
                results = model.describe([chunk[index] for index in image_indices], lang, beams=beams)
                captions.update(zip(image_indices, results, strict=True))
    return predictions


def score_captions(
    dataset: CaptionDataset, predictions: dict[str, dict[int, Result]], extra_metrics: Collection[str] = ()
) -> list[dict[str, Any]]:
    """Return one row of caption metrics per language. `extra_metrics` are computed for English only."""
    rows = []
    for lang, captions in predictions.items():
        references = [dataset.references[lang][index] for index in captions]
        hypotheses = [result.text for result in captions.values()]
        scores = caption_scores(hypotheses, references, lang, extra_metrics=extra_metrics if lang == "en" else ())
        if "CIDEr" in scores:
            confidences = [result.confidence for result in captions.values()]
            scores |= compute_confidence_auroc(confidences, compute_per_image_cider(hypotheses, references, lang))
        rows.append({"lang": lang, "pictures": len(captions), **scores})
    return rows


def _flatten_references(references: dict[int, list[str]]) -> tuple[np.ndarray, list[str]]:
    """Return the image index of every caption in `references`, and the captions."""
    image_indices = [index for index, captions in references.items() for _ in captions]
    return np.array(image_indices), [caption for captions in references.values() for caption in captions]


def score_retrieval(
    model: Model,
    dataset: CaptionDataset,
    languages: Sequence[str],
    *,
    vision: str | None = None,
    frames: int = DEFAULT_FRAME_COUNT,
) -> list[dict[str, Any]]:
    """Return one row of recall@k per language and retrieval direction.

    All images are candidates for every caption, including images without references in the caption's language.
    """
    chunks = dataset.iter_image_features(model, vision, frames)
    image_embeddings = np.stack([features.vector for chunk in chunks for features in chunk.values()])
    rows = []
    for lang in languages:
        image_indices, captions = _flatten_references(dataset.references[lang])
        recalls = compute_retrieval_recall(model.embed(texts=captions, vision=vision), image_embeddings, image_indices)
        counts = {"pictures": len(image_embeddings), "texts": len(captions)}
        rows += [{"lang": lang, "direction": direction, **counts, **scores} for direction, scores in recalls.items()]
    return rows


def score_attribution(
    model: Model, image_features: Sequence[ImageFeatures], references: dict[int, list[str]], lang: str
) -> dict[str, Any]:
    """Measure how well the `fit` score of `Model.explain` separates matching from mismatched image-caption pairs.

    `references` maps image index to captions. Each caption is scored with its image (the positive) and with one
    other image sampled with a fixed seed (the negative).
    """
    image_count = len(image_features)
    if image_count < 2:
        raise InputError(f"evaluate explain requires at least two images to sample negatives, got {image_count}")
    positive_indices, captions = _flatten_references(references)
    offsets = np.random.default_rng(0).integers(1, image_count, len(captions))
    negative_indices = (positive_indices + offsets) % image_count
    paired_features = [image_features[index] for index in (*positive_indices, *negative_indices)]
    fit_scores = [explanation.fit for explanation in model.explain(paired_features, captions * 2, lang)]
    positive_scores, negative_scores = np.reshape(fit_scores, (2, -1))
    labels = np.repeat([1, 0], len(captions))
    return {
        "lang": lang,
        "pictures": len(references),
        "captions": len(captions),
        "AUROC": float(import_optional_module("sklearn.metrics").roc_auc_score(labels, fit_scores)),
        "own above 0": float((positive_scores > 0).mean()),
        "other above 0": float((negative_scores > 0).mean()),
    }
