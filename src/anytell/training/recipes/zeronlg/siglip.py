"""SigLIP's two towers as frozen feature extractors, for the recipes that need no image-caption pairs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from anytell.errors import InputError
from anytell.inputs.folders import expand
from anytell.inputs.media import ImageProcessorConfig
from anytell.runtime.model_directory.tower_cache import Tower
from anytell.training.feature_cache import FrozenTower
from anytell.training.tower_loading import pin_repository


def load_siglip_towers(name: str, device: torch.device) -> tuple[FrozenTower, FrozenTower]:
    """Return the image tower and the text tower of the SigLIP checkpoint `name`."""
    repository = pin_repository(name)
    image_tower, text_tower = (
        FrozenTower(Tower(replace(repository, tensor_prefix=prefix)), device)
        for prefix in ("vision_model", "text_model")
    )
    return image_tower, text_tower


def compute_image_mean(image_tower: FrozenTower, images: Sequence[str]) -> np.ndarray:
    """Return the mean embedding of the image files and directories `images`."""

    def raise_error(error: InputError) -> None:
        raise error

    paths = [Path(path) for path in expand(images, raise_error)]
    return image_tower.encode_images(paths, ImageProcessorConfig()).get_vectors().mean(0).numpy()
