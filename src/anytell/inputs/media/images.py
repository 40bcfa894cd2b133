"""Image decoding and preprocessing: EXIF orientation, alpha compositing onto white, resizing and sRGB conversion."""

import io
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from anytell.errors import InputError, LimitError, reraise_signal_handler_error

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

MAX_IMAGE_BYTES = 2**30
MAX_JPEG_PIXELS = 300_000_000  # other formats are decoded at full resolution and have Pillow's limit of 179 million
MAX_ANIMATION_PIXELS = 4_000_000_000  # summed over all frames
MAX_ASPECT_RATIO = 64  # images are cropped to this ratio before resizing, which bounds memory use when upscaling

# Excludes EPS, which Pillow passes to Ghostscript, and formats that Pillow can identify but not decode.
IMAGE_FORMATS = (
    *("PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF", "TIFF", "JPEG2000", "ICO", "ICNS", "CUR", "PSD", "QOI", "DDS"),
    *("PCX", "SGI", "SUN", "XBM", "XPM", "FITS", "TGA"),
)
ANIMATED_FORMATS = {"GIF", "PNG", "WEBP", "AVIF"}  # in other formats, extra frames are pages, layers or previews
HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1"}
ORIENTATION_TO_TRANSPOSE = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class ImageProcessorConfig:
    """Resize settings of an image tower."""

    size: int = 224
    crop: bool = False  # true: resize the shorter side and center-crop, as CLIP does; false: resize to a square

    def resize_image(self, image: Image.Image) -> Image.Image:
        if not self.crop:
            return image.resize((self.size, self.size), Image.Resampling.BICUBIC)
        shorter_side = min(image.size)
        image = _crop_center(image, shorter_side * MAX_ASPECT_RATIO)
        width, height = (int(self.size * side / shorter_side) for side in image.size)
        return _crop_center(image.resize((width, height), Image.Resampling.BICUBIC), self.size)

    @property
    def min_decode_size(self) -> int:
        """Minimum side length for JPEG downscaling on decode. With `crop`, typical sizes decode at full resolution."""
        return self.size * 8 if self.crop else self.size * 3 // 2


def sample_uniform_indices(length: int, count: int) -> list[int]:
    """Return the midpoints of `count` equal intervals of range(length), or all indices if `length` < `count`."""
    count = min(count, length)
    return [(2 * index + 1) * length // (2 * count) for index in range(count)]


def open_image(stream: IO[bytes], image_config: ImageProcessorConfig) -> Image.Image | None:
    """Open an image lazily, detecting its format from the content. Return None if `stream` is not an image."""
    header = stream.read(12)
    byte_count = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    is_heif = header[4:8] == b"ftyp" and header[8:] in HEIF_BRANDS
    is_jpeg = header.startswith(b"\xff\xd8\xff")
    if byte_count > MAX_IMAGE_BYTES:
        if is_jpeg or is_heif or _has_image_signature(header):
            raise LimitError(f"image file size of {byte_count:,} bytes exceeds the limit of {MAX_IMAGE_BYTES:,} bytes")
        return None
    if is_jpeg:
        return _open_jpeg(stream, image_config)
    try:
        return Image.open(stream, formats=("AVIF",) if is_heif else IMAGE_FORMATS)
    except UnidentifiedImageError:
        return _open_heif(stream) if is_heif else None


def read_image_frames(image: Image.Image, image_config: ImageProcessorConfig, frame_count: int) -> list[np.ndarray]:
    """Return the preprocessed frame of a still image, or up to `frame_count` frames of an animation."""
    if image.format not in ANIMATED_FORMATS or not getattr(image, "is_animated", False):
        return [preprocess_image(image, image_config)]
    total_frame_count, original_index = getattr(image, "n_frames", 1), image.tell()
    if (pixel_count := total_frame_count * image.width * image.height) > MAX_ANIMATION_PIXELS:
        raise LimitError(f"animation size of {pixel_count:,} pixels exceeds the limit of {MAX_ANIMATION_PIXELS:,}")
    first_index = 1 if getattr(image, "default_image", False) else 0  # an APNG default image is not an animation frame
    frames = []
    for index in sample_uniform_indices(total_frame_count - first_index, frame_count):
        image.seek(first_index + index)
        frames.append(preprocess_image(image, image_config))
    image.seek(original_index)
    return frames


def preprocess_image(image: Image.Image, image_config: ImageProcessorConfig) -> np.ndarray:
    """Return the current frame as sRGB uint8 [size, size, 3], without modifying `image`."""
    image.load()
    if not image.width or not image.height:
        raise InputError(f"image size is {image.width}×{image.height}; expected a positive width and height")
    output_image = _composite_on_white(_convert_to_8_bit(image))
    if (transpose_method := ORIENTATION_TO_TRANSPOSE.get(_get_exif_orientation(image))) is not None:
        output_image = output_image.transpose(transpose_method)
    output_image = image_config.resize_image(output_image)
    icc_profile = image.info.get("icc_profile")
    transform = _build_srgb_transform(icc_profile, output_image.mode) if isinstance(icc_profile, bytes) else None
    return np.asarray(transform.apply(output_image) if transform else output_image.convert("RGB"))


def _open_jpeg(stream: IO[bytes], image_config: ImageProcessorConfig) -> Image.Image:
    image = JpegImagePlugin.JpegImageFile(stream)  # Image.open rejects 200-megapixel camera images as too large
    if image.width * image.height > MAX_JPEG_PIXELS:
        raise LimitError(f"JPEG size {image.width}×{image.height} exceeds the limit of {MAX_JPEG_PIXELS:,} pixels")
    image.draft(None, (image_config.min_decode_size, image_config.min_decode_size))
    return image


def _has_image_signature(header: bytes) -> bool:
    Image.init()
    return any(accept and accept(header) for _, accept in (Image.OPEN[name] for name in IMAGE_FORMATS))


def _open_heif(stream: IO[bytes]) -> Image.Image:
    """Open a HEIF image without registering the plugin, which would change `Image.open` for the whole process."""
    from pi_heif import HeifImageFile

    stream.seek(0)
    try:
        image = HeifImageFile(stream)
    except SyntaxError:
        raise InputError("the file has a HEIC signature, but its image data is corrupt") from None
    Image._decompression_bomb_check(image.size)  # as Image.open does
    return image


def _crop_center(image: Image.Image, max_side: int) -> Image.Image:
    width, height = min(image.width, max_side), min(image.height, max_side)
    if (width, height) == image.size:
        return image
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def _get_exif_orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception as error:  # ignore corrupt metadata, as image viewers do
        reraise_signal_handler_error(error)
        return 1


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Rescale 16-bit and 32-bit grayscale to 8 bits. Pillow's own conversion clips values above 255."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image).astype(np.float32), copy=False, posinf=0, neginf=0)
    is_transparent = values == image.info["transparency"] if "transparency" in image.info else False
    black_level, max_value = min(float(values.min()), 0), float(values.max())
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG")):
        white_level = 65535.0
    else:  # 32-bit formats declare no white level: use the smallest standard range that contains all values
        standard_levels = (1.0, 255.0, 65535.0)
        white_level = next((level for level in standard_levels if max_value <= level and not black_level), max_value)
    values -= black_level
    values *= 255 / (white_level - black_level or 1)
    return Image.fromarray(np.where(is_transparent, np.uint8(255), values.round(out=values).astype(np.uint8)))


def _composite_on_white(image: Image.Image) -> Image.Image:
    """Alpha-composite onto a white background. The result has a mode that ICC profiles support: L, RGB or CMYK."""
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "CMYK" if image.mode == "CMYK" else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    if image.mode != mode + "A":
        image = image.convert(mode + "A")
    background = Image.new(mode, image.size, "white")
    background.paste(image, mask=image)
    return background


@lru_cache(maxsize=8)
def _build_srgb_transform(icc_profile: bytes, mode: str) -> ImageCmsTransform | None:
    """Build the transform from `icc_profile` to sRGB. Return None if it is sRGB, corrupt or not valid for `mode`."""
    from PIL import ImageCms

    with suppress(OSError, ValueError, ImageCms.PyCMSError):
        source_profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        if not (source_profile.profile.profile_description or "").startswith(("sRGB IEC", "sRGB built-in")):
            return ImageCms.buildTransform(source_profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None
