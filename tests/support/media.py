"""Synthetic images and videos for tests."""

import base64
import io

import av
import numpy as np
from PIL import Image

RED, GREEN, BLUE, WHITE, BLACK = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255), (0, 0, 0)

# make_split_image(128, 64), rotated 90° clockwise by its metadata. Embedded because pi_heif cannot encode.
HEIC_BYTES = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAABxQABAAAAAAAAADMAAgAAAAAB+AABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoBAgQWW6kkprm4CGgwIAAAMAMgAAAwACEGIAAQAHRAHBcrAiQAAAABNj"
    "b2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAACAAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUA"
    "AAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAF9tZGF0AAAALygBrwngIzaiP//70X3//tzHof61s5BT/xVQsv/+tgx9/qSwf/8gnkYVX//t+ArO"
    "AAAABkV4aWYAAE1NACoAAAAIAAEBEgADAAAAAQAGAAAAAAAA"
)


def make_split_image(width=60, height=30):
    """Return an image whose left half is red and whose right half is blue."""
    image = Image.new("RGB", (width, height), BLUE)
    image.paste(RED, (0, 0, width // 2, height))
    return image


def encode_image(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def is_close(actual, expected, tolerance=12):
    return np.abs(np.asarray(actual, float) - expected).max() <= tolerance


def make_gray_frames(count, step):
    """Return `count` uniform gray frames; the frame at `index` has the gray level `index * step`."""
    return [Image.new("RGB", (64, 48), (index * step,) * 3) for index in range(count)]


def get_frame_indices(frames, step):
    """Recover the indices of frames from `make_gray_frames` by their gray level."""
    return [round(frame.mean() / step) for frame in frames]


def write_video(
    path, images, codec="mpeg4", *, rate=10, gop_size=10, pixel_format="yuv420p", configure_track=None, options=None
):
    with av.open(str(path), "w", options=options or {}) as container:
        track = container.add_stream(codec, rate=rate, options={} if codec == "libvpx" else {"qmax": "3"})
        encoder = track.codec_context
        encoder.width, encoder.height = images[0].size
        encoder.pix_fmt, encoder.gop_size, encoder.thread_count = pixel_format, gop_size, 1
        if configure_track:
            configure_track(track)
        for image in images:
            container.mux(track.encode(av.VideoFrame.from_image(image)))
        container.mux(track.encode())
    return path
