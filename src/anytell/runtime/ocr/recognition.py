"""Text detection and recognition with RapidOCR's PP-OCR models, which its wheel contains."""

from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

from anytell.errors import ModelError
from anytell.inputs.media import ImageProcessorConfig
from anytell.inputs.text.writing_systems import get_weighted_length
from anytell.runtime.ocr.layout import TextLine

MAX_IMAGE_PIXELS = 4096 * 1024  # larger images are reduced
MAX_IMAGE_SIDE = 8192
MIN_DETECTION_PIXELS = 320 * 320  # smaller images are enlarged for detection
MIN_CHARACTERS_PER_HEIGHT = 0.9  # typical Latin text has two characters per line height
MAX_LINE_ASPECT_RATIO = 160  # the recognizer's memory use grows with a line's width; a wider box is a rule or a pattern


class TextImageConfig(ImageProcessorConfig):
    """Keeps the aspect ratio, and the resolution up to MAX_IMAGE_PIXELS."""

    def resize_image(self, image: Image.Image) -> Image.Image:
        scale = min((MAX_IMAGE_PIXELS / (image.width * image.height)) ** 0.5, MAX_IMAGE_SIDE / max(image.size))
        if scale >= 1:
            return image
        return image.resize([max(1, round(side * scale)) for side in image.size], Image.Resampling.BICUBIC)


TEXT_IMAGE_CONFIG = TextImageConfig(1024)  # the size only limits the downscaling of a JPEG on decode


@cache
def _load_engine(stage: str) -> Any:
    """Return a RapidOCR engine that runs only `stage`: "det" (detection) or "rec" (recognition)."""
    from rapidocr import RapidOCR

    # Without an explicit path, RapidOCR would download a missing or modified model file.
    model_directory = files("rapidocr") / "models"
    model_paths = sorted(str(path) for path in model_directory.iterdir() if f"_{stage}_" in path.name)
    if not model_paths:
        raise ModelError(f"{model_directory} has no OCR model for the stage {stage!r}; reinstall rapidocr")
    return RapidOCR(
        params={
            f"{stage.capitalize()}.model_path": model_paths[0],
            **{f"Global.use_{name}": name == stage for name in ("det", "cls", "rec")},
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "Global.log_level": "critical",
            "Det.limit_type": "max",
            "Det.limit_side_len": 2 * MAX_IMAGE_SIDE,
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,  # images are processed in parallel instead
            "EngineConfig.onnxruntime.inter_op_num_threads": 1,
        }
    )


def detect_lines(pixels: np.ndarray, max_pixels: int = MAX_IMAGE_PIXELS) -> list[TextLine]:
    """Return the bounding boxes of the text lines in RGB `pixels`, detected at a resolution of up to `max_pixels`."""
    height, width = pixels.shape[:2]
    scale = (np.clip(height * width, MIN_DETECTION_PIXELS, max_pixels) / (height * width)) ** 0.5
    # The detector requires multiples of 32.
    size = [int(np.clip(round(side * scale / 32) * 32, 32, MAX_IMAGE_SIDE)) for side in (width, height)]
    resized_pixels = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
    boxes = _load_engine("det")(np.ascontiguousarray(resized_pixels[..., ::-1])).boxes
    lines = []
    for box in [] if boxes is None else boxes:
        corners = (box * [width / size[0], height / size[1]]).astype(np.float32)
        shorter_side, longer_side = sorted(np.linalg.norm(corners[[1, 3]] - corners[0], axis=1).tolist())
        if shorter_side >= 2 and longer_side <= MAX_LINE_ASPECT_RATIO * shorter_side:
            (left, top), (right, bottom) = corners.min(0).tolist(), corners.max(0).tolist()
            lines.append(TextLine(left, top, right, bottom, shorter_side, corners))
    return lines


def recognize_line(pixels: np.ndarray, line: TextLine) -> TextLine:
    """Return `line` with its text and the mean probability of its characters."""
    from rapidocr.utils.process_img import get_rotate_crop_image

    assert line.corners is not None
    crop = np.ascontiguousarray(get_rotate_crop_image(pixels, line.corners)[..., ::-1])
    # A tall box holds vertical CJK text or a rotated label, which may run in either direction.
    orientations = [crop] if line.bottom - line.top < 1.5 * line.width else [crop, crop[::-1, ::-1].copy()]
    outputs = [output for image in orientations if (output := _load_engine("rec")(image)).txts]
    confidence, text = max(((output.scores[0], output.txts[0]) for output in outputs), default=(0.0, ""))
    text = " ".join(text.split())
    # The recognizer silently skips the letters of a script that it lacks, which leaves too few for the line's width.
    if get_weighted_length(text) < MIN_CHARACTERS_PER_HEIGHT * (crop.shape[1] / crop.shape[0] - 1):
        confidence = 0
    return replace(line, text=text, confidence=float(confidence))
