"""Measure how often a short caption quotes the main text of a rendered image, and how many photos are sent to OCR."""

import argparse
import re
import tempfile
import time
from pathlib import Path

from samples import sample_images
from text_images import render_text_images

import anytell
from anytell.runtime.caption_styles import TEXT_KINDS


def normalize_text(text: str) -> str:
    return "".join(re.findall(r"\w+", text.casefold()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with flickr8k/")
    parser.add_argument("--count", type=int, default=30, help="signs, and dialogs; twice as many other text images")
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1, help="seed 0 was used to choose the thresholds")
    parser.add_argument("--image-directory", type=Path, default=Path(tempfile.gettempdir(), "anytell-text-images"))
    args = parser.parse_args()
    counts = {"sign": args.count, "dialog": args.count} | dict.fromkeys(("slide", "page", "chart"), args.count * 2 // 3)
    images = render_text_images(args.image_directory, counts, args.seed)
    model = anytell.load()
    for kind in counts:
        group, quoted_count, start_time = [image for image in images if image.kind == kind], 0, time.process_time()
        for image, result in zip(group, model.caption([image.path for image in group]), strict=True):
            is_quoted = normalize_text(image.main_text) in normalize_text(result.text)
            quoted_count += is_quoted
            print(f"  {'quoted' if is_quoted else 'MISSED'}\t{image.path.name}\t{image.main_text}\t{result.text}")
        cpu_seconds = (time.process_time() - start_time) / len(group)
        print(f"{kind}: {quoted_count} of {len(group)} quoted, {cpu_seconds:.2f} CPU seconds per image", flush=True)
    kinds = [features.kind for features in model.look(sample_images(args.data, args.photos).keys())]
    print(f"photos: {sum(kind in TEXT_KINDS for kind in kinds)} of {len(kinds)} are sent to OCR")


if __name__ == "__main__":
    main()
