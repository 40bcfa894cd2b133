"""Measure the throughput and peak memory of `anytell caption` on image directories, and its run time on videos.

    python benchmarks/inputs/directories.py DATA

DATA is a directory that is searched recursively for JPEG images. All measurements include process startup.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

VIDEO_SECONDS = 10
FRAME_RATE = 25


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float


def measure_caption_command(path: Path, options: list[str], expected_line_count: int = 1) -> Measurement:
    command = [str(Path(sys.executable).with_name("anytell")), "caption", str(path), *options]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        line_count = sum(1 for _ in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    if status or line_count != expected_line_count:
        raise SystemExit(
            f"{' '.join(command)} printed {line_count} captions with wait status {status}, "
            f"expected {expected_line_count} captions and status 0"
        )
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(time.perf_counter() - start_time, peak_bytes / 1e6)


def benchmark_images(
    title: str, image_paths: list[Path], image_count: int, temporary_directory: Path, options: list[str]
) -> Measurement:
    """Caption a directory of `image_count` symbolic links to `image_paths`, and print a table row."""
    image_directory = Path(tempfile.mkdtemp(dir=temporary_directory))
    for index, image_path in enumerate(islice(cycle(image_paths), image_count)):
        (image_directory / f"{index:05}.jpg").symlink_to(image_path.resolve())
    seconds, peak_megabytes = measurement = measure_caption_command(image_directory, options, image_count)
    print(
        f"| {image_count:,} {title} | {seconds:.2f} | {image_count / seconds:.1f} | {peak_megabytes:.0f} |", flush=True
    )
    return measurement


def write_large_image(image_path: Path, output_path: Path) -> Path:
    """Upscale an image to a 12-megapixel JPEG. Simulated sensor noise makes its size and decoding time realistic."""
    pixels = np.asarray(Image.open(image_path).convert("RGB").resize((4000, 3000)), np.int16)
    noise = np.random.default_rng(0).integers(-8, 9, (3000, 4000, 1), np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(output_path, quality=92)
    return output_path


def write_panning_video(image_path: Path, output_path: Path, frame_size: tuple[int, int]) -> Path:
    """Write an H.264 video that pans across an image, with a keyframe every two seconds."""
    frame_count, (width, height) = VIDEO_SECONDS * FRAME_RATE, frame_size
    image = Image.open(image_path).convert("RGB").resize((width + frame_count, height))
    with av.open(output_path, "w") as container:
        stream = container.add_stream(
            "libx264", rate=FRAME_RATE, options={"preset": "veryfast", "g": str(2 * FRAME_RATE)}
        )
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.width, stream.codec_context.height = frame_size
        for left in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_image(image.crop((left, 0, left + width, height)))))
        container.mux(stream.encode())
    return output_path


def write_looped_video(video_path: Path, output_path: Path, loop_count: int) -> Path:
    with av.open(video_path) as source, av.open(output_path, "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        packets = [
            (bytes(packet), packet.pts, packet.dts, packet.is_keyframe, packet.time_base)
            for packet in source.demux(video=0)
            if packet.size
        ]
        for loop_index in range(loop_count):
            for data, pts, dts, is_keyframe, time_base in packets:
                assert pts is not None and dts is not None and time_base is not None
                packet, timestamp_offset = av.Packet(data), int(loop_index * VIDEO_SECONDS / time_base)
                packet.pts, packet.dts = pts + timestamp_offset, dts + timestamp_offset
                packet.is_keyframe, packet.time_base, packet.stream = is_keyframe, time_base, stream
                container.mux(packet)
    return output_path


def benchmark_video(title: str, video_path: Path, options: list[str]) -> Measurement:
    measurement = min(measure_caption_command(video_path, options) for _ in range(3))
    print(f"| {title} of video, best of 3 | {measurement.seconds:.2f} | | |", flush=True)
    return measurement


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--quick", action="store_true", help="run a smoke test that takes a few seconds")
    args = parser.parse_args()
    if args.quick:
        base_count, scaled_count, large_image_count, loop_count, frame_size = 4, 8, 2, 6, (160, 90)
    else:
        base_count, scaled_count, large_image_count, loop_count, frame_size = 1000, 10_000, 300, 360, (1280, 720)
    image_paths, options = sorted(islice(args.data.rglob("*.jpg"), base_count)), ["--model", args.model]
    if not image_paths:
        parser.error(f"data directory {args.data} contains no .jpg files")
    measure_caption_command(image_paths[0], options)  # warm-up: populates the caches
    print("| Input | Seconds | Images per second | Peak MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        base_run, scaled_run, small_image_run = (
            benchmark_images("small images", image_paths, image_count, directory, options)
            for image_count in (base_count, scaled_count, large_image_count)
        )
        large_paths = [directory / f"{index}.jpg" for index in range(min(large_image_count, 4))]
        # Child processes inherit the peak RSS of this process, so the large images are created in a worker.
        with ProcessPoolExecutor(1) as executor:
            large_paths = list(executor.map(write_large_image, image_paths, large_paths))
        title = f"12-megapixel JPEGs of {np.mean([path.stat().st_size for path in large_paths]) / 1e6:.1f} MB"
        large_image_run = benchmark_images(title, large_paths, large_image_count, directory, options)
        short_video_path = write_panning_video(image_paths[0], directory / "short.mp4", frame_size)
        short_video_run = benchmark_video(f"{VIDEO_SECONDS} s", short_video_path, options)
        long_video_path = write_looped_video(short_video_path, directory / "long.mp4", loop_count)
        long_video_run = benchmark_video(f"{loop_count * VIDEO_SECONDS:,} s", long_video_path, options)
    throughput_ratio = (scaled_count / scaled_run.seconds) / (base_count / base_run.seconds)
    memory_ratio = scaled_run.peak_megabytes / base_run.peak_megabytes
    resolution_ratio = small_image_run.seconds / large_image_run.seconds
    duration_ratio = long_video_run.seconds / short_video_run.seconds
    print(f"\nThroughput, {scaled_count:,} / {base_count:,} images: {throughput_ratio:.2f} (target: 0.9 to 1.1)")
    print(f"Peak memory, same runs: {memory_ratio:.2f} (target: 0.9 to 1.1, and below 700 MB)")
    print(f"Throughput, 12-megapixel / small images: {resolution_ratio:.2f} (target: at least 0.5)")
    print(f"Run time, long / short video: {duration_ratio:.2f} (target: at most 3)")


if __name__ == "__main__":
    main()
