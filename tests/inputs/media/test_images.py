import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageDraw, ImageOps

from anytell.errors import InputError, LimitError, UsageError
from anytell.inputs.media import ImageProcessorConfig, images, read_media
from anytell.inputs.media.images import sample_uniform_indices
from tests.support.media import (
    BLACK,
    BLUE,
    GREEN,
    HEIC_BYTES,
    RED,
    WHITE,
    encode_image,
    get_frame_indices,
    is_close,
    make_gray_frames,
    make_split_image,
)

IMAGE_CONFIG = ImageProcessorConfig(32)
PROPERTY_SETTINGS = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def make_noise_image(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def encode_with_orientation(image, orientation, format="JPEG"):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode_image(image, format, exif=exif)


def test_read_media_applies_exif_rotation_for_all_source_types(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(data := encode_with_orientation(make_split_image(), 6))
    image = Image.open(io.BytesIO(data))
    for source in (path, str(path), data, image):
        [frame] = read_media(source, IMAGE_CONFIG)
        assert is_close(frame[2, 16], RED) and is_close(frame[-3, 16], BLUE)
    assert image.size == (60, 30) and image.getexif()[ExifTags.Base.Orientation] == 6


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_media_applies_each_exif_orientation_once(format, orientation):
    data = encode_with_orientation(make_noise_image(12, 8), orientation, format)
    expected_image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    assert np.array_equal(read_media(data, IMAGE_CONFIG)[0], IMAGE_CONFIG.resize_image(expected_image))


def test_read_media_ignores_corrupt_metadata():
    data = encode_image(make_split_image(), "JPEG", exif=b"Exif\0\0nonsense", icc_profile=b"nonsense")
    assert is_close(read_media(data, IMAGE_CONFIG)[0, 16, 2], RED)


@pytest.mark.parametrize(
    ("mode", "transparent_color", "foreground_color", "options"),
    [
        ("RGBA", (0, 0, 0, 0), (0, 0, 0, 255), {}),
        ("LA", (0, 0), (0, 255), {}),
        ("P", 0, 1, {"transparency": 0}),
        ("RGB", (0, 0, 1), BLACK, {"transparency": (0, 0, 1)}),
        ("L", 1, 0, {"transparency": 1}),
        ("I;16", 1, 0, {"transparency": 1}),
    ],
)
def test_read_media_composites_transparency_on_white(mode, transparent_color, foreground_color, options):
    image = Image.new(mode, (32, 32), transparent_color)
    if mode == "P":
        image.putpalette([0] * 6)
    ImageDraw.Draw(image).ellipse((2, 2, 29, 29), outline=foreground_color, width=5)
    [frame] = read_media(encode_image(image, **options), IMAGE_CONFIG)
    assert is_close(frame[16, 16], WHITE, 0) and is_close(frame[16, 4], BLACK, 0)


@pytest.mark.parametrize("filename", ["pier.heic", "pier.jpg", "pier.mp4"])
def test_read_media_detects_heic_by_content(tmp_path, filename):
    (tmp_path / filename).write_bytes(HEIC_BYTES)
    [frame] = read_media(tmp_path / filename, IMAGE_CONFIG)
    assert is_close(frame[2, 16], RED) and is_close(frame[-3, 16], BLUE)


@pytest.mark.parametrize("format", ["BMP", "GIF", "JPEG2000", "PPM", "TGA", "QOI", "PCX", "SGI", "DDS", "ICO"])
def test_read_media_decodes_uncommon_formats(format):
    [frame] = read_media(encode_image(make_split_image(32, 32), format), IMAGE_CONFIG)
    assert is_close(frame[16, 2], RED) and is_close(frame[16, -3], BLUE)


@pytest.mark.parametrize("mode", ["CMYK", "YCbCr", "HSV", "LAB", "P", "PA", "RGBX", "RGBa"])
def test_read_media_converts_color_modes_to_rgb(mode):
    [frame] = read_media(make_split_image().convert("RGBA" if mode == "RGBa" else "RGB").convert(mode), IMAGE_CONFIG)
    assert is_close(frame[16, 2], RED, 25) and is_close(frame[16, -3], BLUE, 25)


def test_read_media_decodes_cmyk_jpeg():
    assert is_close(read_media(encode_image(make_split_image().convert("CMYK"), "JPEG"), IMAGE_CONFIG)[0, 16, 2], RED)


@pytest.mark.parametrize(
    ("value", "dtype", "format"),
    [(16448, "<u2", "PNG"), (16448, ">u2", "TIFF"), (16448, "<u2", "PPM"), (16448, "i4", "TIFF"), (0.25, "f4", "TIFF")],
)
def test_read_media_rescales_high_bit_depth_grayscale(value, dtype, format):
    data = encode_image(Image.fromarray(np.full((8, 8), value, dtype)), format)
    assert is_close(read_media(data, IMAGE_CONFIG), 64, 0)


def test_read_media_applies_icc_profile():
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = srgb_profile.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
    swapped_profile = swapped_profile.replace("sRGB".encode("utf-16-be"), "sGRB".encode("utf-16-be"))
    assert is_close(
        read_media(encode_image(make_split_image(), icc_profile=swapped_profile), IMAGE_CONFIG)[0, 16, 2], GREEN
    )
    assert is_close(
        read_media(encode_image(make_split_image(), icc_profile=srgb_profile), IMAGE_CONFIG)[0, 16, 2], RED, 0
    )


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF"])
def test_read_media_samples_animation_frames(format):
    first_frame, *remaining_frames = make_gray_frames(16, 15)
    data = encode_image(first_frame, format, save_all=True, append_images=remaining_frames, duration=50)
    image = Image.open(io.BytesIO(data))
    assert (
        get_frame_indices(read_media(data, IMAGE_CONFIG, 4), 15)
        == get_frame_indices(read_media(image, IMAGE_CONFIG, 4), 15)
        == [2, 6, 10, 14]
    )
    assert image.tell() == 0


@pytest.mark.parametrize("format", ["TIFF", "MPO"])
def test_read_media_ignores_extra_pages_and_previews(format):
    data = encode_image(make_split_image(), format, save_all=True, append_images=make_gray_frames(2, 9))
    [frame] = read_media(data, IMAGE_CONFIG)
    assert is_close(frame[16, 2], RED)


def test_read_media_samples_frame_list():
    assert get_frame_indices(read_media(make_gray_frames(16, 15), IMAGE_CONFIG, 4), 15) == [2, 6, 10, 14]
    assert get_frame_indices(
        read_media([np.asarray(frame) for frame in make_gray_frames(3, 15)], IMAGE_CONFIG), 15
    ) == [0, 1, 2]


def test_jpeg_draft_decoding_approximates_full_decoding():
    data = encode_image(make_noise_image(16, 12).resize((1600, 1200), Image.Resampling.BICUBIC), "JPEG")
    assert images.open_image(io.BytesIO(data), ImageProcessorConfig(96)).size == (200, 150)
    full_decode_frames = read_media(Image.open(io.BytesIO(data)), ImageProcessorConfig(96))
    assert np.abs(read_media(data, ImageProcessorConfig(96)).astype(int) - full_decode_frames).mean() < 4


@pytest.mark.parametrize(
    ("size", "resized_size", "crop_offset"),
    [((500, 375), (298, 224), (37, 0)), ((333, 501), (224, 337), (0, 56)), ((90, 61), (330, 224), (53, 0))],
)
def test_center_crop_matches_clip_preprocessing(size, resized_size, crop_offset):
    data = encode_image(make_noise_image(*size), "JPEG")
    expected = np.asarray(Image.open(io.BytesIO(data)).resize(resized_size, Image.Resampling.BICUBIC))
    left, top = crop_offset
    assert np.array_equal(
        read_media(data, ImageProcessorConfig(crop=True))[0], expected[top : top + 224, left : left + 224]
    )


@PROPERTY_SETTINGS
@given(
    st.integers(1, 3000), st.integers(1, 40), st.booleans(), st.sampled_from(["1", "L", "LA", "P", "RGBA", "I", "F"])
)
def test_read_media_output_shape_is_independent_of_input_size_and_mode(width, height, crop, mode):
    frames = read_media(Image.new(mode, (width, height)), ImageProcessorConfig(16, crop))
    assert frames.shape == (1, 16, 16, 3) and frames.dtype == np.uint8


@PROPERTY_SETTINGS
@given(st.integers(1, 10**6), st.integers(1, 64))
def test_sample_uniform_indices_returns_distinct_evenly_spaced_indices(length, count):
    indices = sample_uniform_indices(length, count)
    assert len(set(indices)) == min(length, count) and 0 <= indices[0] <= indices[-1] < length
    assert length == 1 or count == 1 or np.ptp(np.diff(indices)) <= 1


@PROPERTY_SETTINGS
@given(st.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "BMP"]), st.integers(0, 400), st.binary(min_size=1, max_size=3))
def test_read_media_returns_frames_or_input_error_for_corrupt_data(format, truncation_offset, corrupt_suffix):
    data = encode_image(make_noise_image(16, 16), format)
    try:
        frames = read_media(data[:truncation_offset] + corrupt_suffix, IMAGE_CONFIG)
    except InputError as error:
        assert str(error).startswith("the data: ") and "\n" not in str(error)
    else:
        assert frames.shape[1:] == (32, 32, 3)


@pytest.mark.parametrize(
    ("data", "error_pattern"),
    [
        (b"", "empty"),
        (encode_image(make_noise_image(64, 64), "JPEG")[:1500], "truncated"),
        (encode_image(make_noise_image(64, 64))[:1500], "truncated"),
        (HEIC_BYTES[:100], "HEIC"),
        (b"<html>Not found</html>", "not an image or video"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image or video"),
    ],
    ids=range(6),
)
def test_read_media_error_includes_filename_and_reason(tmp_path, data, error_pattern):
    (tmp_path / "b.jpg").write_bytes(data)
    with pytest.raises(InputError, match=rf"b\.jpg: .*{error_pattern}"):
        read_media(tmp_path / "b.jpg", IMAGE_CONFIG)


def test_read_media_rejects_invalid_arguments(tmp_path):
    for source, error_pattern in [
        (tmp_path / "a.jpg", "No such file"),
        (tmp_path, "directory"),
        ([], "empty"),
        (7, "got int"),
    ]:
        with pytest.raises(InputError, match=error_pattern):
            read_media(source, IMAGE_CONFIG)
    with pytest.raises(UsageError, match="frames"):
        read_media(make_split_image(), IMAGE_CONFIG, 0)


def test_read_media_does_not_interpret_bytes_as_path(tmp_path):
    make_split_image().save(tmp_path / "a.png")
    with pytest.raises(InputError, match="not an image"):
        read_media(bytes(tmp_path / "a.png"), IMAGE_CONFIG)


def test_read_media_rejects_excessive_pixel_count_in_header():
    png, jpeg = encode_image(make_split_image()), encode_image(make_split_image(), "JPEG")
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    size_offset = jpeg.index(b"\xff\xc0") + 5
    for data in (
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
        jpeg[:size_offset] + struct.pack(">HH", 20_000, 20_000) + jpeg[size_offset + 4 :],
    ):
        with pytest.raises(LimitError, match="pixels"):
            read_media(data, IMAGE_CONFIG)


@pytest.mark.parametrize("limit_name", ["MAX_IMAGE_BYTES", "MAX_ANIMATION_PIXELS"])
def test_read_media_enforces_size_limits(monkeypatch, limit_name):
    monkeypatch.setattr(images, limit_name, 100)
    first_frame, *remaining_frames = make_gray_frames(4, 15)
    with pytest.raises(LimitError, match="100"):
        read_media(encode_image(first_frame, "GIF", save_all=True, append_images=remaining_frames), IMAGE_CONFIG)
