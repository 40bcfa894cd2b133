"""Nearest-centroid detection of out-of-distribution (OOD) images, fitted on photographs and synthetic images."""

import io
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from torch import Tensor

from anytell.inputs.media import ImageProcessorConfig
from anytell.runtime.caching.cache import compute_digest, get_cache_directory, get_or_build_directory
from anytell.runtime.model_directory.weights import Tensors
from anytell.training.feature_cache import FrozenTower
from anytell.training.recipes.zeronlg.text_memory import compute_centroids

FONTS = ("DejaVuSans", "DejaVuSerif", "DejaVuSansMono", "DejaVuSans-Bold", "STIXGeneral", "cmr10")
# (background, foreground)
PAGE_COLORS = (("white", "black"), ("white", "#333"), ("#e8e2d0", "#222"), ("#bbb", "#222"), ("#1e1e1e", "#ddd"))
# The OOD threshold is this fraction of the 1st percentile of the validation images' similarity to a photo centroid.
THRESHOLD_FRACTION = 0.82
MAX_CENTROIDS_PER_CATEGORY = 256


def draw_text_page(rng: np.random.Generator, words: Sequence[str]) -> Image.Image:
    """Render lines of random `words` with a random page size, font, color scheme and rotation."""
    background, foreground = PAGE_COLORS[rng.integers(len(PAGE_COLORS))]
    image = Image.new("RGB", (int(rng.integers(300, 1000)), int(rng.integers(240, 1100))), background)
    font_size = int(rng.choice([10, 12, 14, 18, 24, 36]))
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf", f"{rng.choice(FONTS)}.ttf"), font_size)
    canvas = ImageDraw.Draw(image)
    margin = int(rng.integers(5, 70))
    length_variation = rng.choice([0.05, 0.2, 0.7])
    bottom = (image.height - margin) * min(1, rng.uniform(0.3, 2))
    line = " ".join(rng.choice(words, 40))
    for top in np.arange(margin, bottom, font_size * rng.uniform(1.15, 2.2)):
        if rng.random() > length_variation / 3:
            repeat_line = length_variation < 0.1 and rng.random() < 0.9
            if not repeat_line:
                line = " ".join(rng.choice(words, 40))
            visible_fraction = (image.width - 2 * margin) * (1 - length_variation * rng.random()) / font.getlength(line)
            canvas.text((margin, top), line[: int(len(line) * visible_fraction)], foreground, font)
    if rng.random() < 0.2:
        return image.rotate(rng.normal(0, 2), Image.Resampling.BILINEAR, fillcolor=background)
    return image


def draw_chart(rng: np.random.Generator, words: Sequence[str]) -> Image.Image:
    """Render a random bar, pie, line, scatter or histogram chart labeled with `words`."""
    figure = Figure((rng.uniform(4, 8), rng.uniform(3, 5.5)), dpi=80)
    axes = figure.subplots()
    label_count = int(rng.integers(3, 9))
    labels = list(dict.fromkeys(rng.choice(words, label_count)))
    values = rng.uniform(1, 10, label_count)[: len(labels)]
    colors = [f"C{index}" for index in rng.integers(10, size=rng.choice([1, label_count]))]
    plot_functions: list[Callable[[], object]] = [
        lambda: axes.bar(labels, values, color=colors),
        lambda: axes.barh(labels, values, color=colors),
        lambda: axes.pie(values, labels=labels),
        lambda: axes.plot(rng.normal(size=(rng.choice([8, 30, 300]), rng.integers(1, 4))).cumsum(0)),
        lambda: axes.plot(
            np.sin(np.linspace(0, rng.uniform(2, 20), 200)[:, None] + rng.random(rng.integers(1, 3)) * 3)
        ),
        lambda: axes.scatter(*rng.normal(size=(2, rng.choice([30, 300]))), color=colors[0]),
        lambda: axes.hist(rng.normal(size=500), 20, color=colors[0]),
    ]
    plot_functions[rng.integers(len(plot_functions))]()
    axes.grid(bool(rng.random() < 0.3))
    axes.set_title(" ".join(rng.choice(words, rng.integers(5))))
    if rng.random() < 0.3:
        axes.set(xticks=[], yticks=[])
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 0})
    return Image.open(buffer).convert("RGB")


def draw_noise(rng: np.random.Generator, _: Sequence[str]) -> Image.Image:
    """Render Gaussian noise at a random resolution; the lowest, 2x2, is upsampled to a gradient."""
    resolution = int(rng.choice([2, 2, 16, 32, 64, 128, 224, 500]))
    pixels = rng.normal(128, rng.uniform(20, 90), (resolution, resolution, rng.choice([1, 3])))
    resampling = Image.Resampling.BILINEAR if resolution == 2 or rng.random() < 0.6 else Image.Resampling.NEAREST
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8).squeeze()).convert("RGB")
    image = image.resize((max(resolution, 224),) * 2, resampling)
    return image.filter(ImageFilter.GaussianBlur(float(rng.choice([0, 0, 1, 2]))))


OOD_CATEGORIES = {"page": draw_text_page, "chart": draw_chart, "noise": draw_noise}


def write_ood_images(output_directory: Path, count: int, words: Sequence[str]) -> None:
    """Write `count` synthetic images of each OOD category."""
    for category, draw_image in OOD_CATEGORIES.items():
        for seed in range(count):
            image = draw_image(np.random.default_rng(seed), words)
            image.save(output_directory / f"{category}-{seed}.png", compress_level=1)


def fit_ood_detector(
    train_features: Tensor, val_features: Tensor, texts: Sequence[str], image_tower: FrozenTower, ood_image_count: int
) -> tuple[Tensors, dict[str, Any]]:
    """Cluster the pooled features of each image category; return the detector's tensors and config.

    Features are centered on the mean of `train_features`. The centroids are concatenated in the config's category
    order. `texts` supplies the words for the synthetic images.
    """
    if not ood_image_count:
        return {}, {}
    words = sorted({word for text in texts for word in re.findall(r"[A-Za-z]+", text)})
    image_directory = get_or_build_directory(
        get_cache_directory() / "oddities" / compute_digest(ood_image_count, words),
        partial(write_ood_images, count=ood_image_count, words=words or ["text"]),
    )
    mean = train_features.mean(0)
    features_by_category = {"photo": train_features}
    for category in OOD_CATEGORIES:
        paths = sorted(image_directory.glob(f"{category}-*"))
        cached_features = image_tower.encode_images(paths, ImageProcessorConfig())
        features_by_category[category] = cached_features.get_vectors()[:, : len(mean)]
    centroids = {
        category: compute_centroids(
            F.normalize(features - mean), min(MAX_CENTROIDS_PER_CATEGORY, len(features) // 6 + 1)
        )
        for category, features in features_by_category.items()
    }
    photo_similarities = (F.normalize(val_features - mean) @ centroids["photo"].T).amax(1)
    threshold = THRESHOLD_FRACTION * photo_similarities.quantile(0.01).item()
    tensors = {"landmarks.table": torch.cat(list(centroids.values())).numpy(), "landmarks.centre": mean.numpy()}
    centroid_counts = {category: len(matrix) for category, matrix in centroids.items()}
    return tensors, {"landmarks": centroid_counts, "least_familiarity": round(threshold, 3)}
