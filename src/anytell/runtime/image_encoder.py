"""Image and video encoding, with detection of blank and out-of-distribution images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from anytell.errors import UsageError
from anytell.runtime.execution.engine import Engine
from anytell.runtime.model_directory.component_config import ImageEncoderConfig
from anytell.runtime.text_encoder import l2_normalize

MIN_CENTROID_SIMILARITY = 0.55  # the cosine similarity at which a non-photo centroid determines an image's kind


@dataclass(frozen=True)
class ImageFeatures:
    """The image encoder's output for one image or video."""

    vector: np.ndarray  # L2-normalized embedding in the space of `Model.embed`
    grid: np.ndarray | None = None  # [cells, hidden_size], for captioners that attend to spatial features
    is_video: bool = False
    is_blank: bool = False
    # SigLIP's other kinds are drawing, painting, map, chart, diagram, screenshot, page, slide, sign and logo.
    # DINOv2's are page, chart, noise and unknown.
    kind: str = "photo"
    photo_similarity: float | None = None  # cosine similarity to the nearest centroid of the training photographs
    kind_label: str = ""  # a caption such as "a bar chart", or a prefix such as "a drawing of"
    kind_probability: float = 1.0
    bridged_vector: np.ndarray | None = None  # set if `vector` is in the tower's own space

    @property
    def shared_vector(self) -> np.ndarray:
        """The embedding in the multilingual CLIP space, which the decoders for each language take."""
        return self.vector if self.bridged_vector is None else self.bridged_vector


@dataclass(frozen=True)
class GridOnlyFeatures(ImageFeatures):
    """The output of a tower that has no projection to the shared space. Accessing `vector` raises UsageError."""

    vector: np.ndarray = field(init=False, repr=False, compare=False)

    def __getattr__(self, name: str) -> NoReturn:
        if name != "vector":
            raise AttributeError(name)
        raise UsageError(
            "this model's ResNet tower outputs only grid features, and no vector of the shared space; "
            "use `--model default`, or select another image tower with --vision"
        )


class ImageEncoder(Engine):
    config: ImageEncoderConfig

    def encode_images(self, media: Sequence[np.ndarray]) -> list[ImageFeatures]:
        """Encode each uint8 array [frames, size, size, 3] of `media`. Video features are averaged over the frames."""
        frames = [frame for item in media for frame in item]
        frame_outputs = iter(self.run_batched(self._encode_frames, frames, [1] * len(frames), batch_tokens=1))
        results: list[ImageFeatures] = []
        for item in media:
            item_outputs = [next(frame_outputs) for _ in item]
            means = {name: np.mean([output[name] for output in item_outputs], axis=0) for name in item_outputs[0]}
            results.append(self.build_features(means, is_video=len(item) > 1, is_blank=_is_blank(item)))
        return results

    def build_features(self, outputs: dict[str, np.ndarray], *, is_video: bool, is_blank: bool) -> ImageFeatures:
        """Return the features of one item from its graph `outputs`, which are averaged over its frames."""
        fields = outputs.get("grid"), is_video, is_blank, *self._classify_kind(outputs.get("summary"))
        return (
            ImageFeatures(l2_normalize(outputs["vector"]), *fields)
            if "vector" in outputs
            else GridOnlyFeatures(*fields)
        )

    def _encode_frames(self, frames: list[np.ndarray]) -> list[dict[str, np.ndarray]]:
        """Run the tower and, if it has a pooled output ("summary"), the bridge. Return the outputs of each frame."""
        outputs = self.get_graph("tower")(pixels=np.stack(frames))
        if "summary" in outputs:
            outputs |= self.get_graph("bridge")(**outputs)
        output_names = outputs.keys() & {"vector", "embedding", "grid", "summary"}
        return [{name: outputs[name][index] for name in output_names} for index in range(len(frames))]

    def _classify_kind(self, pooled_output: np.ndarray | None) -> tuple[str, float | None]:
        """Return an image's kind, by nearest-centroid classification, and its photo similarity."""
        centroid_counts = self.config.centroid_counts
        if not centroid_counts or pooled_output is None:
            return "photo", None
        weights = self.component.weights
        centroids = self.get_or_create("centroids", lambda: l2_normalize(weights["landmarks.table"].astype(np.float32)))
        similarities = np.einsum("ld,d->l", centroids, l2_normalize(pooled_output - weights["landmarks.centre"]))
        kind_offsets = np.cumsum([0, *centroid_counts.values()])[:-1]
        similarity_by_kind = dict(zip(centroid_counts, np.maximum.reduceat(similarities, kind_offsets), strict=True))
        kind = max(similarity_by_kind, key=similarity_by_kind.__getitem__)
        if kind == "photo" or similarity_by_kind[kind] < MIN_CENTROID_SIMILARITY:
            kind = "photo" if similarity_by_kind["photo"] >= self.config.min_photo_similarity else "unknown"
        return kind, float(similarity_by_kind["photo"])


def _is_blank(frames: np.ndarray) -> bool:
    """Return whether every frame is a uniform color or white noise."""
    pixels = frames[:, ::3, ::3].astype(np.float32)
    variance = pixels.var(axis=(1, 2)).sum(1)
    # 2 * variance for independent neighbors. A regular texture such as a brick wall can reach that along one axis.
    difference_variances = np.stack([np.diff(pixels, axis=axis).var(axis=(1, 2)).sum(1) for axis in (1, 2)])
    is_noise = (np.abs(difference_variances - 2 * variance) < 0.1 * variance).all(0)
    return bool(((variance < 1) | is_noise).all())
