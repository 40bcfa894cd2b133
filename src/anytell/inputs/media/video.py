"""Video frame sampling by seeking, with rotation, aspect ratio correction and HDR tone mapping."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import IO

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from anytell.errors import InputError, LimitError
from anytell.inputs.media.images import ORIENTATION_TO_TRANSPOSE, ImageProcessorConfig, preprocess_image

MAX_FRAME_PIXELS = 140_000_000  # a 16K frame has 133 million

# Self-contained formats only: playlists and scripts (HLS, DASH, concat, SDP) would access other files or hosts.
# The empty protocol whitelist also blocks external references inside the allowed containers.
CONTAINER_FORMATS = (
    "mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,ogg,mxf,nut,dv,rm,wtv,ivf,yuv4mpegpipe,h264,hevc,m4v,obu,gif"
)
DEMUXER_OPTIONS = {
    "format_whitelist": CONTAINER_FORMATS,
    "protocol_whitelist": "none",
    "max_pixels": str(MAX_FRAME_PIXELS),
}

# Maps the signs of the display matrix coefficients (a, b, c, d) to the equivalent EXIF orientation.
DISPLAY_MATRIX_TO_ORIENTATION = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
SUPPORTED_COLOR_MATRICES = {0, 1, 4, 5, 6, 7, 9}  # H.273 matrix coefficient codes that FFmpeg can convert from

TRANSFER_PQ, TRANSFER_HLG = 16, 18  # H.273 transfer characteristic codes
DIFFUSE_WHITE_NITS = 203
TONE_CURVE_KNEE = 0.5  # linear values above this fraction of diffuse white are compressed instead of clipped
BT2020_LUMINANCE_WEIGHTS = np.array([0.2627, 0.6780, 0.0593])
BT2020_TO_SRGB = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])

type TimedFrame = tuple[float, av.VideoFrame]  # presentation time in seconds, and the frame


def read_video_frames(stream: IO[bytes], image_config: ImageProcessorConfig, frame_count: int) -> list[np.ndarray]:
    """Return the distinct frames at the midpoints of `frame_count` equal intervals of a video."""
    with closing(VideoReader(stream)) as video:
        estimated_end_time = video.end_time
        frames = video.sample_frames(image_config, frame_count)
        if video.end_time != estimated_end_time:  # the video is truncated: resample its decodable range
            frames = video.sample_frames(image_config, frame_count)
        return frames


class VideoReader:
    """Decodes the main video track. `start_time` and `end_time` come from the packets, since headers can be wrong."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._reformatter = VideoReformatter()
        self._open_container()
        self._frame_duration = 1 / float(self._track.guessed_rate or self._track.average_rate or 25)
        self._seekable = True
        self.start_time, self._seekable, self._transpose_method = self._probe_first_frame()
        self.end_time = self._find_end_time() if self._seekable else -math.inf
        if self.end_time <= self.start_time:  # missing or non-monotonic timestamps: count the packets instead
            self._seekable, self.start_time = False, 0.0
            self._reopen_container()
            self.end_time = sum(1 for _ in self._iter_packets()) * self._frame_duration

    @property
    def playback_origin(self) -> float:
        """The timestamp that players display as 0:00. It precedes `start_time` if the audio track starts first."""
        return min(self.start_time, (self._container.start_time or 0) / av.time_base) if self._seekable else 0.0

    def close(self) -> None:
        self._container.close()

    def sample_frames(self, image_config: ImageProcessorConfig, frame_count: int) -> list[np.ndarray]:
        interval = (self.end_time - self.start_time) / frame_count
        times = [self.start_time + (index + 0.5) * interval for index in range(frame_count)]
        frames_by_time: dict[float, np.ndarray] = {}
        for time, frame in self.iter_frames_at(times, tolerance=interval / 10 if interval > 2 else 0):
            if time not in frames_by_time:
                frames_by_time[time] = self.preprocess_frame(frame, image_config)
        return list(frames_by_time.values())

    def iter_frames_at(self, times: Iterable[float], tolerance: float = 0) -> Iterator[TimedFrame]:
        """Yield the frame displayed at each of the ascending `times`, or a keyframe up to `tolerance` seconds earlier.

        If decoding stops before `end_time`, `end_time` is reduced to the end of the last decoded frame.
        """
        seek_threshold = 2.0  # seconds; for shorter gaps, sequential decoding is faster than seeking
        current_frame: TimedFrame | None = None
        next_frame: TimedFrame | None = None
        for time in times:
            if current_frame is None or (self._seekable and next_frame and time - next_frame[0] > seek_threshold):
                previous_time = current_frame[0] if current_frame else -math.inf
                frames = self._decode_from_keyframe(time)
                current_frame = next(frames)
                if current_frame[0] <= previous_time:  # the seek did not advance, so keyframes are sparse
                    seek_threshold = 2 * (time - current_frame[0])
                if time - current_frame[0] <= tolerance:
                    next_frame = current_frame
                    yield current_frame
                    continue
                next_frame = next(frames, None)
            while next_frame and next_frame[0] <= time + 1e-6:
                current_frame, next_frame = next_frame, next(frames, None)
            if next_frame is None and (end_time := current_frame[0] + self._get_duration(current_frame[1])) < time:
                self.end_time = min(self.end_time, end_time)
            yield current_frame

    def preprocess_frame(self, frame: av.VideoFrame, image_config: ImageProcessorConfig) -> np.ndarray:
        """Return `frame` as sRGB uint8 [size, size, 3], corrected for rotation and sample aspect ratio."""
        transfer = frame.color_trc
        if frame.colorspace not in SUPPORTED_COLOR_MATRICES:  # assume BT.709 for HD and BT.601 for SD, as players do
            frame.colorspace = 1 if min(frame.width, frame.height) > 576 else 5
        has_alpha = frame.format.has_palette or any(component.is_alpha for component in frame.format.components)
        image = Image.fromarray(self._reformatter.reformat(frame, format="rgba" if has_alpha else "rgb24").to_ndarray())
        aspect_ratio = self._track.sample_aspect_ratio
        # Without `crop`, the image is resized to a square, so the sample aspect ratio has no effect.
        if image_config.crop and aspect_ratio and aspect_ratio != 1 and 1 / 8 <= aspect_ratio <= 8:
            image = image.resize((max(1, round(image.width * aspect_ratio)), image.height), Image.Resampling.BICUBIC)
        if self._transpose_method is not None:
            image = image.transpose(self._transpose_method)
        pixels = preprocess_image(image, image_config)
        return apply_tone_mapping(pixels, transfer) if transfer in (TRANSFER_PQ, TRANSFER_HLG) else pixels

    def _open_container(self) -> None:
        self._stream.seek(0)
        try:
            self._container = av.open(_AnonymousStream(self._stream), "r", options=DEMUXER_OPTIONS)
        except av.FFmpegError, OSError:
            raise InputError("not an image or video in a supported format, or the file is corrupt") from None
        try:
            self._track = _select_video_track(self._container)
        except InputError:
            self.close()
            raise
        self._track.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        self._time_base = float(self._track.time_base or 1)

    def _probe_first_frame(self) -> tuple[float, bool, Image.Transpose | None]:
        """Return the first frame's time, whether it has a timestamp, and the transpose method for its orientation."""
        for time, frame in self._decode_frames():
            return time, frame.pts is not None, ORIENTATION_TO_TRANSPOSE.get(_get_frame_orientation(frame))
        self.close()
        raise InputError("the video track contains no decodable frames")

    def _reopen_container(self) -> None:
        self.close()
        self._open_container()

    def _try_seek(self, time: float) -> bool:
        with suppress(av.FFmpegError, OSError, OverflowError):
            self._container.seek(int(time / self._time_base), stream=self._track)
            return True
        return False

    def _iter_packets(self) -> Iterator[av.Packet]:
        # Treat corrupt data as the end of the stream. PyAV raises IndexError for a track that starts mid-file.
        with suppress(av.FFmpegError, IndexError):
            yield from (packet for packet in self._container.demux(self._track) if packet.size)

    def _decode_frames(self, *, skip_to_keyframe: bool = False) -> Iterator[TimedFrame]:
        time = -self._frame_duration
        for packet in chain(self._iter_packets(), [None]):
            if skip_to_keyframe and packet and not packet.is_keyframe:
                continue
            skip_to_keyframe = False
            try:
                frames = self._track.codec_context.decode(packet)
            except av.FFmpegError:  # skip corrupt packets, as players do
                continue
            for frame in frames:
                if self._seekable and frame.pts is not None:
                    time = frame.pts * self._time_base
                else:
                    time += self._frame_duration
                yield time, frame

    def _decode_from_keyframe(self, time: float) -> Iterator[TimedFrame]:
        """Decode from a keyframe at or before `time`. Seeks in unindexed containers overshoot, so retry earlier."""
        backoff_seconds = 0.0
        while self._seekable and time - backoff_seconds > self.start_time:
            if self._try_seek(time - backoff_seconds):
                frames = self._decode_frames(skip_to_keyframe=True)
                if (first_frame := next(frames, None)) and first_frame[0] <= time:
                    return chain([first_frame], frames)
            backoff_seconds = 2 * backoff_seconds + 1
        self._reopen_container()
        return self._decode_frames()

    def _find_end_time(self) -> float:
        """Return the end time of the last packet. In a truncated file, binary search finds the last readable one."""
        track, container = self._track, self._container
        duration = track.duration * self._time_base if track.duration else (container.duration or 0) / av.time_base
        low, high = self.start_time, self.start_time + (duration if duration > 0 else 1e6)
        probe_time = high
        while high - low > 1:
            if self._try_seek(probe_time) and next(self._iter_packets(), None):
                low = probe_time
            else:
                high = probe_time
            probe_time = (low + high) / 2
        if low == self.start_time or not self._try_seek(low - 1):  # 1 s margin: packets are stored in decode order
            self._reopen_container()
        end_times = (
            packet.pts * self._time_base + self._get_duration(packet)
            for packet in self._iter_packets()
            if not packet.is_discard and packet.pts is not None  # an edit list can mark packets as discarded
        )
        return max(end_times, default=-math.inf)

    def _get_duration(self, packet_or_frame: av.Packet | av.VideoFrame) -> float:
        return (packet_or_frame.duration or 0) * self._time_base or self._frame_duration


class _AnonymousStream:
    """Hides a stream's filename, so that FFmpeg probes the format by content and cannot resolve relative paths."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.read, self.tell, self._stream = stream.read, stream.tell, stream

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._stream.seek(offset, whence)
        except OSError, ValueError:  # offset from a corrupt index; FFmpeg handles an error code but not an exception
            return -1


def _select_video_track(container: av.container.InputContainer) -> av.VideoStream:
    tracks = [track for track in container.streams.video if not track.disposition & av.stream.Disposition.attached_pic]
    if not tracks:
        raise InputError("the file has no video track")
    best_track = container.streams.best("video")
    track = next((track for track in tracks if track is best_track), tracks[0])
    if (codec := track.codec_context) is None:
        raise InputError(f"video track {track.index} uses an unsupported codec")
    if codec.width * codec.height > MAX_FRAME_PIXELS:
        raise LimitError(f"frame size {codec.width}×{codec.height} exceeds the limit of {MAX_FRAME_PIXELS:,} pixels")
    return track


def _get_frame_orientation(frame: av.VideoFrame) -> int:
    """Return the EXIF orientation equivalent to the frame's display matrix."""
    try:
        matrix = frame.side_data.get("DISPLAYMATRIX")
    except ValueError:  # PyAV raises on side data types that are newer than its enum
        return {-90: 6, 90: 8, 180: 3, -180: 3}.get(frame.rotation, 1)
    if matrix is None:
        return 1
    coefficients = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
    a, b, c, d = (int(value) for value in np.round(coefficients / (np.abs(coefficients).max() or 1)))
    return DISPLAY_MATRIX_TO_ORIENTATION.get((a, b, c, d), 1)


def apply_tone_mapping(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """Tone-map ITU-R BT.2100 HDR pixels to sRGB; both are uint8 [..., 3].

    FFmpeg's tone mapping is not used because its initialization takes seconds.
    """
    luminance = _apply_pq_eotf(pixels) if transfer == TRANSFER_PQ else _apply_hlg_eotf(pixels)
    linear_rgb = np.maximum((luminance / DIFFUSE_WHITE_NITS) @ BT2020_TO_SRGB.T, 0)
    knee = TONE_CURVE_KNEE
    peak = np.maximum(linear_rgb.max(axis=-1, keepdims=True), knee)
    linear_rgb *= (knee + (1 - knee) * np.tanh((peak - knee) / (1 - knee))) / peak
    srgb = np.where(linear_rgb <= 0.0031308, 12.92 * linear_rgb, 1.055 * linear_rgb ** (1 / 2.4) - 0.055)
    return (srgb * 255).round().astype(np.uint8)


def _apply_pq_eotf(pixels: np.ndarray) -> np.ndarray:
    """Convert perceptual quantizer (PQ) signal values to cd/m²."""
    power = np.linspace(0, 1, 256) ** (1 / 78.84375)
    return (10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610))[pixels]


def _apply_hlg_eotf(pixels: np.ndarray) -> np.ndarray:
    """Convert hybrid log-gamma (HLG) signal values to cd/m², for a display with a peak of 1,000 cd/m²."""
    signal = np.linspace(0, 1, 256)
    inverse_oetf = np.where(
        signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    )
    scene_light = inverse_oetf[pixels]
    return 1000 * (scene_light @ BT2020_LUMINANCE_WEIGHTS)[..., None] ** 0.2 * scene_light
