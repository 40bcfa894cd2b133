import threading
import time
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
from PIL import Image

from anytell.errors import InputError, LimitError
from anytell.inputs import files
from anytell.inputs.media import ImageProcessorConfig, read_media, video
from anytell.inputs.media.scenes import read_scenes
from tests.support.media import (
    BLUE,
    GREEN,
    RED,
    encode_image,
    get_frame_indices,
    is_close,
    make_gray_frames,
    make_split_image,
    write_video,
)

IMAGE_CONFIG = ImageProcessorConfig(32)


@pytest.mark.parametrize(
    ("filename", "codec"),
    [
        *[(filename, "libx264") for filename in ("a.mp4", "a.mkv", "a.ts", "a.flv", "a.avi", "a.h264")],
        *[("a.mov", "mpeg4"), ("a.avi", "mpeg4"), ("a.webm", "libvpx"), ("a.wmv", "wmv2"), ("a.mpg", "mpeg2video")],
    ],
)
@pytest.mark.parametrize("rate", [2, 25])
def test_read_media_samples_evenly_spaced_video_frames(tmp_path, filename, codec, rate):
    path = write_video(tmp_path / filename, make_gray_frames(60, 4), codec, rate=rate)
    frames = read_media(path, IMAGE_CONFIG, 4)
    assert is_close(get_frame_indices(frames, 4), [7, 22, 37, 52], 2)
    assert np.array_equal(read_media(path.read_bytes(), IMAGE_CONFIG, 4), frames)


@pytest.mark.parametrize("filename", ["a.avi", "a.mkv"])
def test_read_media_ignores_non_utf8_video_metadata(tmp_path, filename):
    path = write_video(
        tmp_path / filename,
        make_gray_frames(20, 4),
        configure_track=lambda track: track.metadata.update(title="Zuerich"),
    )
    ascii_data = path.read_bytes()
    latin1_data = ascii_data.replace(b"Zuerich", "Zürich ".encode("latin-1"))
    assert latin1_data != ascii_data and np.array_equal(
        read_media(latin1_data, IMAGE_CONFIG, 4), read_media(ascii_data, IMAGE_CONFIG, 4)
    )


@pytest.mark.parametrize("options", [{}, {"live": "1"}])
def test_read_media_samples_webm_without_duration_header(tmp_path, options):
    path = write_video(tmp_path / "a.webm", make_gray_frames(20, 12), "libvpx", options=options)
    assert get_frame_indices(read_media(path, IMAGE_CONFIG, 4), 12) == [2, 7, 12, 17]


@pytest.mark.parametrize("padding", [b"", b"\0"])
def test_read_media_samples_decodable_range_of_truncated_mp4(tmp_path, padding):
    path = write_video(tmp_path / "a.mp4", make_gray_frames(80, 3), options={"movflags": "faststart"})
    with av.open(path) as container:
        truncation_offset = [packet.pos for packet in container.demux()][40]
    data = path.read_bytes()
    truncated_data = data[:truncation_offset] + padding * (len(data) - truncation_offset)
    assert is_close(get_frame_indices(read_media(truncated_data, IMAGE_CONFIG, 4), 3), [5, 15, 25, 35], 1)


@pytest.mark.parametrize("frame_count", [1, 3])
def test_read_media_returns_each_frame_of_short_video_once(tmp_path, frame_count):
    assert get_frame_indices(
        read_media(write_video(tmp_path / "a.mp4", make_gray_frames(frame_count, 50)), IMAGE_CONFIG), 50
    ) == list(range(frame_count))


@pytest.mark.parametrize(
    ("filename", "gop_size", "max_decoded_count"), [("a.mp4", 10, 60), ("a.ts", 10, 150), ("a.mp4", 600, 900)]
)
def test_read_media_seeks_in_long_video(tmp_path, monkeypatch, filename, gop_size, max_decoded_count):
    path = write_video(tmp_path / filename, make_gray_frames(1, 0) * 600, rate=5, gop_size=gop_size)
    decoded_count, decode_frames = 0, video.VideoReader._decode_frames

    def count_decoded_frames(*args, **kwargs):
        nonlocal decoded_count
        for frame in decode_frames(*args, **kwargs):
            decoded_count += 1
            yield frame

    monkeypatch.setattr(video.VideoReader, "_decode_frames", count_decoded_frames)
    assert len(read_media(path, IMAGE_CONFIG)) == 8
    assert decoded_count < max_decoded_count


@pytest.mark.parametrize(
    ("degrees", "mirrored", "red_pixel_index"),
    [(-90, False, (2, 16)), (90, False, (-3, 16)), (180, False, (16, -3)), (0, True, (16, -3))],
)
def test_read_media_applies_video_display_matrix(tmp_path, degrees, mirrored, red_pixel_index):
    path = write_video(
        tmp_path / "a.mp4",
        [make_split_image(64, 32)],
        configure_track=lambda track: track.set_display_rotation(degrees, mirrored),
    )
    assert is_close(read_media(path, IMAGE_CONFIG)[0][red_pixel_index], RED)


def test_read_media_corrects_sample_aspect_ratio_before_crop(tmp_path):
    def set_aspect_ratio(track):
        track.codec_context.sample_aspect_ratio = Fraction(2)

    image = Image.new("RGB", (64, 64), RED)
    image.paste(BLUE, (12, 0, 52, 64))
    path = write_video(tmp_path / "a.mp4", [image], configure_track=set_aspect_ratio)
    assert is_close(read_media(path, ImageProcessorConfig(32, crop=True)), BLUE)


def test_read_media_uses_bt709_color_matrix(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        track = container.add_stream("ffv1", width=64, height=48, pix_fmt="yuv420p")
        track.codec_context.colorspace = 1
        frame = av.VideoFrame.from_image(Image.new("RGB", (64, 48), (40, 200, 40)))
        container.mux(track.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")) + track.encode())
    assert is_close(read_media(tmp_path / "a.mkv", IMAGE_CONFIG), (40, 200, 40), 4)


@pytest.mark.parametrize(("transfer", "signal"), [(18, 0.38), (16, 0.38), (18, 0.75), (16, 0.58)])
def test_read_media_tone_maps_hdr_reference_levels(tmp_path, transfer, signal):
    def set_hdr_metadata(track):
        track.codec_context.color_trc, track.codec_context.color_primaries = transfer, 9

    gray_image = Image.new("RGB", (64, 48), (round(signal * 255),) * 3)
    path = write_video(
        tmp_path / "a.mkv", [gray_image], "ffv1", pixel_format="yuv420p10le", configure_track=set_hdr_metadata
    )
    assert is_close(
        read_media(path, IMAGE_CONFIG), 100 if signal == 0.38 else 240, 8
    )  # BT.2408 gray card, diffuse white


def test_read_media_rejects_audio_only_file(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        track = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(track.encode(frame) + track.encode())
    with pytest.raises(InputError, match="no video track"):
        read_media(tmp_path / "a.mp4", IMAGE_CONFIG)


def test_read_scenes_splits_at_cuts_and_covers_video(tmp_path):
    images = [Image.new("RGB", (64, 48), color) for color in [RED] * 6 + [GREEN] * 50 + [BLUE] * 5]
    scenes = list(read_scenes(write_video(tmp_path / "a.ts", images, rate=2), IMAGE_CONFIG))
    assert [(round(scene.start, 2), round(scene.end, 2)) for scene in scenes] == [(0, 3), (3, 23), (23, 28), (28, 30.5)]
    assert all(is_close(scene.frames, color) for scene, color in zip(scenes, [RED, GREEN, GREEN, BLUE], strict=True))
    with pytest.raises(InputError, match="got an image"):
        list(read_scenes(encode_image(make_split_image()), IMAGE_CONFIG))


class MockRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, headers, body = self.server.responses.get(self.path, (404, {}, b""))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        chunks = [body] if isinstance(body, bytes) else body
        for chunk in chunks:
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass


@pytest.fixture
def http_server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), MockRequestHandler) as server:
        server.responses, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_read_media_does_not_follow_playlists(tmp_path, monkeypatch, http_server):
    monkeypatch.chdir(tmp_path)
    video_path = write_video(tmp_path / "other.ts", make_gray_frames(20, 12))
    http_server.responses["/other.ts"] = 200, {}, video_path.read_bytes()
    hls_template = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
    for text in (
        hls_template.format(video_path),
        hls_template.format(f"{http_server.url}/other.ts"),
        "ffconcat version 1.0\nfile other.ts\n",
    ):
        (tmp_path / "list.m3u8").write_text(text)
        for source in (text.encode(), tmp_path / "list.m3u8"):
            with pytest.raises(InputError, match="not an image or video"):
                read_media(source, IMAGE_CONFIG)
    assert http_server.requests == []


def test_read_media_returns_same_frames_for_url_and_file(tmp_path, http_server):
    video_path = write_video(tmp_path / "a.mp4", make_gray_frames(20, 12))
    http_server.responses = {
        "/caf%C3%A9%201?a=%20": (200, {}, encode_image(make_split_image())),
        "/video": (200, {}, video_path.read_bytes()),
    }
    http_server.responses["/moved"] = 302, {"Location": "/video"}, b""
    assert np.array_equal(
        read_media(f"{http_server.url}/café 1?a=%20", IMAGE_CONFIG), read_media(make_split_image(), IMAGE_CONFIG)
    )
    assert np.array_equal(read_media(f"{http_server.url}/moved", IMAGE_CONFIG), read_media(video_path, IMAGE_CONFIG))


def test_download_error_includes_url_and_reason(tmp_path, http_server):
    make_split_image().save(tmp_path / "a.png")
    http_server.responses["/truncated"] = 200, {"Content-Length": "900"}, b"abc"
    http_server.responses["/file"] = 302, {"Location": (tmp_path / "a.png").as_uri()}, b""
    http_server.responses["/ftp"] = 302, {"Location": http_server.url.replace("http", "ftp")}, b""
    for url_path, error_pattern in [
        ("missing", "404"),
        ("truncated", "3 of 900"),
        ("file", "not allowed"),
        ("ftp", "unknown url type"),
    ]:
        with pytest.raises(InputError, match=f"/{url_path}: .*{error_pattern}"):
            read_media(f"{http_server.url}/{url_path}", IMAGE_CONFIG)


def test_download_enforces_size_limit_and_timeout(http_server, monkeypatch):
    monkeypatch.setattr(files, "MAX_DOWNLOAD_BYTES", 1000)
    http_server.responses = {"/declared": (200, {"Content-Length": "1001"}, b""), "/sent": (200, {}, bytes(1001))}
    for url_path in http_server.responses:
        with pytest.raises(LimitError, match="1,000 bytes"):
            read_media(http_server.url + url_path, IMAGE_CONFIG)

    def generate_slow_body():
        for _ in range(500):
            time.sleep(0.02)
            yield b"x"

    monkeypatch.setattr(files, "DOWNLOAD_TIMEOUT_SECONDS", 0.1)
    http_server.responses["/slow"] = 200, {}, generate_slow_body()
    with pytest.raises(LimitError, match=r"0\.1 s"):
        read_media(f"{http_server.url}/slow", IMAGE_CONFIG)
