"""Shot boundary detection: splits a video into scenes and samples frames from each."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from anytell.errors import InputError
from anytell.inputs.media import DEFAULT_FRAME_COUNT, open_source, validate_frame_count
from anytell.inputs.media.images import ImageProcessorConfig, open_image, sample_uniform_indices
from anytell.inputs.media.video import VideoReader

SAMPLE_INTERVAL_SECONDS = 0.5  # between compared frames
MIN_SCENE_SECONDS = 2.0  # minimum display time for a readable caption
MAX_SCENE_SECONDS = 20.0  # longer shots are split, since their content changes without a cut
CUT_THRESHOLD = 0.1  # minimum mean absolute difference between 8×8 RGB grids with values in [0, 1]
CUT_DIFFERENCE_RATIO = 2.5  # minimum ratio to the previous difference; distinguishes cuts from camera pans


@dataclass(frozen=True)
class Scene:
    start: float  # seconds
    end: float
    frames: np.ndarray  # uint8 [frames, size, size, 3]


def read_scenes(
    source: str | Path | bytes, image_config: ImageProcessorConfig, frame_count: int = DEFAULT_FRAME_COUNT
) -> Iterator[Scene]:
    """Yield the contiguous scenes of a video in order. Only the current scene is buffered in memory."""
    validate_frame_count(frame_count)
    with open_source(source) as stream:
        if (image := open_image(stream, image_config)) and image.format != "GIF":
            raise InputError(f"scene detection requires a video, got an image in {image.format} format")
        with closing(VideoReader(stream)) as video:
            start_time, frames = video.start_time, list[np.ndarray]()

            def build_scene(end_time: float) -> Scene:
                origin = video.playback_origin
                return Scene(start_time - origin, end_time - origin, _subsample_frames(frames, frame_count))

            for time, pixels, is_cut in _detect_cuts(video, image_config):
                min_duration = MIN_SCENE_SECONDS if is_cut else MAX_SCENE_SECONDS
                if time - start_time >= min_duration and video.end_time - time >= MIN_SCENE_SECONDS / 2:
                    yield build_scene(time)
                    start_time, frames = time, []
                frames.append(pixels)
            yield build_scene(video.end_time)


def _detect_cuts(video: VideoReader, image_config: ImageProcessorConfig) -> Iterator[tuple[float, np.ndarray, bool]]:
    """Yield (time, pixels, is_cut) for each sampled frame; `is_cut` marks a cut since the previous sample."""
    sample_count = max(1, math.ceil((video.end_time - video.start_time) / SAMPLE_INTERVAL_SECONDS))
    times = (video.start_time + index * SAMPLE_INTERVAL_SECONDS for index in range(sample_count))
    previous_grid, previous_difference = None, 0.0
    for index, (_, frame) in enumerate(video.iter_frames_at(times)):
        time = video.start_time + index * SAMPLE_INTERVAL_SECONDS
        if index and time >= video.end_time:
            return
        pixels = video.preprocess_frame(frame, image_config)
        grid = np.asarray(Image.fromarray(pixels).resize((8, 8), Image.Resampling.BOX)) / 255
        difference = 0.0 if previous_grid is None else float(np.abs(grid - previous_grid).mean())
        yield time, pixels, difference > max(CUT_THRESHOLD, CUT_DIFFERENCE_RATIO * previous_difference)
        previous_grid, previous_difference = grid, difference


def _subsample_frames(frames: list[np.ndarray], max_frame_count: int) -> np.ndarray:
    """Select about one frame per two seconds, up to `max_frame_count`."""
    frame_count = min(max_frame_count, math.ceil(len(frames) * SAMPLE_INTERVAL_SECONDS / 2))
    return np.stack([frames[index] for index in sample_uniform_indices(len(frames), frame_count)])
