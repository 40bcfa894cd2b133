"""Capture the README screenshot of the web page from a running `anytell serve`, using scikit-image's samples."""

import argparse
import os
import shutil
from importlib.resources import files
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

IMAGE_NAMES = ("coffee.png", "motorcycle_left.png")


def populate_page(page: Page) -> None:
    page.get_by_role("link", name="Images").click()
    for language in ("German", "French"):
        page.get_by_role("button", name="Add language").click()
        page.get_by_role("button", name=language).click()
    page.set_input_files("#image-input", [str(files("skimage.data") / name) for name in IMAGE_NAMES])
    expect(page.locator(".caption")).to_have_count(3 * len(IMAGE_NAMES), timeout=300_000)
    page.locator(":focus").blur()
    page.mouse.move(0, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="server URL, such as http://127.0.0.1:5000")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs" / "guides" / "page.png")
    parser.add_argument("--width", type=int, default=1100)
    parser.add_argument("--theme", choices=("light", "dark"), default="light")
    args = parser.parse_args()
    if not (chromium_path := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        parser.error("chromium is not on PATH: run `apt-get install chromium fonts-noto-cjk`, or set $CHROMIUM")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_path).new_page(
            viewport={"width": args.width, "height": 600}, color_scheme=args.theme, locale="en-GB"
        )
        page.goto(args.url)
        populate_page(page)
        page.screenshot(path=args.output, full_page=True)
    print(args.output)


if __name__ == "__main__":
    main()
