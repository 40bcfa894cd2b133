"""End-to-end tests of the Text, Images and Documents views."""

import io
import re
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.page import MARKUP, REMOTE_HOST, choose_language, download_file, drop_files
from tests.support.server import FakeModel, make_png, start_server

AXE_PATH = Path(__file__).parents[4] / "node_modules" / "axe-core" / "axe.min.js"
SENTENCE = "The small dog is running over the <u>grass"


def test_text_view_works_by_keyboard_and_survives_reload(page, server):
    for _ in range(7):
        page.keyboard.press("Tab")
    page.keyboard.type("cat")
    expect(page.locator("#source-text")).to_be_focused()
    page.fill("#source-text", SENTENCE)
    expect(page.locator("#source")).to_have_text("English (detected)")
    expect(page.locator("#translation")).to_have_text(SENTENCE.upper())
    server.model.download_unblocked.clear()
    page.locator("#target").press("Enter")
    expect(page.get_by_role("button", name="French")).to_contain_text("40 MB download")
    page.keyboard.type("francais")
    page.keyboard.press("Enter")
    expect(page.locator("#download-text")).to_contain_text("10 MB of 40 MB")
    server.model.download_unblocked.set()
    page.get_by_label("Show alternatives").press("Space")
    page.locator("#glossary-title").press("Enter")
    page.fill("#glossary", "dog = chien")
    expect(page.locator("#alternatives li")).to_have_text([re.compile("SMALL chien .* fr$")])
    page.reload()
    expect(page.locator("#translation")).to_contain_text("SMALL chien")
    page.locator("#target").press("Enter")
    expect(page.locator("#language-options .name")).to_have_text(["French", "Chinese", "English", "German"])


def test_swap_preserves_typed_text_and_explains_invalid_directions(page, server):
    text_input = page.locator("#source-text")
    choose_language(page, "Translate from", "en")
    text_input.fill("first")
    expect(page.locator("#translation")).to_have_text("FIRST")
    for expected_text in ("FIRST", "first"):
        page.click("#swap")
        expect(text_input).to_have_value(expected_text)
    server.model.unblocked.clear()
    text_input.fill("second")
    page.click("#swap")
    expect(page.locator("#target")).to_have_text("English")
    server.model.unblocked.set()
    expect(page.locator("#translation")).to_have_text("SECOND")
    expect(text_input).to_have_value("second")
    choose_language(page, "Translate from", "spanish")
    page.click("#swap")
    expect(page.locator("#text-notice")).to_have_text("This server cannot translate from English into Spanish.")
    choose_language(page, "Translate from", "en")
    expect(page.locator("#text-notice")).to_contain_text("Both languages are English")
    expect(page.locator("#text-confidence")).to_be_hidden()


def test_images_view_captions_directory_in_order_and_exports_edits(page, tmp_path):
    (directory := tmp_path / "album").mkdir()
    Image.new("RGB", (48, 32), "green").save(directory / "2.tiff")
    (directory / "10.png").write_bytes(make_png("blue"))
    (directory / "11.png").write_bytes(make_png("red")[:60])
    page.set_input_files("#image-directory-input", directory)
    expect(page.locator("#image-summary")).to_have_text("2 of 3 captioned, 1 failed")
    expect(page.locator(".image .name")).to_have_text(["album/2.tiff", "album/10.png", "album/11.png"])
    expect(page.locator(".preview").first).to_have_js_property("naturalWidth", 320)
    expect(page.locator(".image .error").last).to_have_text("11.png: the file is corrupt or incomplete")
    expect(page.locator(".image .confidence")).to_have_text(["80% confidence", "30% · low confidence"])
    page.get_by_label("English caption of album/10.png").fill("The sky.")
    _, table = download_file(page, page.locator("#export-csv"))
    rows = table.decode().splitlines()[1:]
    assert rows == ["album/2.tiff,A green <i>image</i> en.,en,0.8", "album/10.png,The sky.,en,"]
    _, archive = download_file(page, page.locator("#export-sidecars"))
    assert zipfile.ZipFile(io.BytesIO(archive)).read("album/10.txt") == b"The sky."
    (directory / "10.png").rename(directory / "renamed.png")
    page.select_option("#style", "question")
    page.fill("#question", "What color is this picture?")
    page.keyboard.press("Enter")
    expect(page.locator(".image .error").nth(1)).to_contain_text("moved, renamed or modified")
    expect(page.locator(".caption").first).to_have_value("Green in 1 frames.")
    expect(page.locator(".caption").last).to_have_value("The sky.")


def test_dropped_directory_adds_its_files(page, tmp_path):
    (tmp_path / "nested").mkdir()
    (tmp_path / "nested" / "a.png").write_bytes(make_png("red"))
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 300, "y": 200, "data": data})
    expect(page.locator(".image .name")).to_have_text(f"{tmp_path.name}/nested/a.png")


def test_double_click_removes_one_row_and_preserves_scroll_position(page):
    drop_files(page, {f"{index}.png": make_png("red") for index in range(20)})
    expect(page.locator("#image-summary")).to_have_text("20 of 20 captioned")
    button = page.get_by_role("button", name="Remove 13.png")
    button.scroll_into_view_if_needed()
    scroll_offset = page.evaluate("scrollY")
    button.dblclick()
    expect(page.locator(".image")).to_have_count(19)
    assert page.evaluate("scrollY") == pytest.approx(scroll_offset, abs=200) and scroll_offset > 1000


def test_files_go_to_view_for_their_type_and_unsaved_results_require_confirmation(page, server):
    drop_files(page, {f"{MARKUP}.txt": b"One."}, "#source-text")
    expect(page).to_have_url(f"{server.url}/documents")
    expect(page.locator("#document-list .name")).to_have_text(f"{MARKUP}.txt")
    drop_files(page, {"a.heic": make_png("red"), "b.exe": b"MZ"}, "#documents-view", "paste")
    expect(page).to_have_url(f"{server.url}/images")
    expect(page.locator("#page-notice")).to_have_text("Skipped because of the file type: b.exe.")
    page.go_back()
    expect(page.get_by_role("link", name="Download in German")).to_be_visible()
    dialog_types = []
    page.on("dialog", lambda dialog: (dialog_types.append(dialog.type), dialog.accept()))
    page.get_by_role("link", name="API reference").click()
    expect(page.get_by_text("/translate_file", exact=True)).to_be_visible(timeout=120_000)  # Swagger UI is large
    assert dialog_types == ["beforeunload"]


def test_documents_view_offers_encoding_columns_targets_and_segments(page):
    drop_files(page, {"a.csv": 'id,"Name, long"\nx,café maybe\n'.encode("cp1252")})
    expect(page.locator("#document-list .error")).to_contain_text("choose the file's encoding")
    page.get_by_label("Encoding").select_option("windows-1252")
    page.get_by_role("checkbox", name="Name, long").press("Space")
    page.get_by_role("button", name="Translate", exact=True).press("Enter")
    page.get_by_text("Low confidence in 1 of 1 segments").press("Enter")
    expect(page.locator("td")).to_have_text(["row 2", "café maybe", "CAFÉ MAYBE"])
    choose_language(page, "Add language", "fr")
    page.get_by_role("button", name="Remove German").press("Enter")
    for language, expected_name in (("French", "a_fr.csv"), ("German", "a_de.csv")):
        name, data = download_file(page, page.get_by_role("link", name=f"Download in {language}"))
        assert name == expected_name and "x,CAFÉ MAYBE" in data.decode()


def test_short_documents_do_not_wait_for_long_one_which_can_be_cancelled(page, server, tmp_path):
    server.model.blocked_word = "slow"
    server.model.unblocked.clear()
    (long_path := tmp_path / "a.txt").write_text("".join(f"This is slow line {index}.\n\n" for index in range(2500)))
    page.set_input_files("#document-input", long_path)
    drop_files(page, dict.fromkeys(["b.txt", "c.txt", "d.txt"], b"One."))
    expect(page.get_by_role("link", name="Download in German")).to_have_count(3)
    expect(page.get_by_text("Translating, 0%")).to_be_visible()
    page.get_by_role("button", name="Cancel").press("Enter")
    expect(page.get_by_text("Cancelled")).to_be_visible()
    server.model.unblocked.set()
    page.get_by_role("button", name="Try again").press("Enter")
    expect(page.get_by_role("link", name="Download in German")).to_have_count(4)


def test_page_keeps_results_and_recovers_after_restart_with_api_key(page):
    with start_server() as first_server:
        page.goto(f"{first_server.url}/images")
        expect(page.locator("#model")).to_contain_text("fake")
        drop_files(page, {"a.png": make_png("red")})
        expect(page.locator(".caption")).to_have_count(1)
    choose_language(page, "Add language", "de")
    expect(page.locator("#page-error")).to_contain_text("cannot be reached")
    expect(page.locator(".caption")).to_have_value("A red <i>image</i> en.")
    drop_files(page, {"a.txt": b"One."})
    page.get_by_role("link", name="Text").click()
    page.fill("#source-text", "hello")
    with start_server(port=first_server.address[1], api_keys=["valid"]):
        expect(page.locator("#page-error")).to_contain_text("requires an API key")
        for key, selector, text in (("invalid", "#page-error", "key is invalid"), (" valid ", "#translation", "HELLO")):
            page.fill("#key", key)
            page.keyboard.press("Enter")
            expect(page.locator(selector)).to_contain_text(text)
        page.get_by_role("link", name="Images").click()
        expect(page.locator(".caption")).to_have_count(2)
        page.get_by_role("link", name="Documents").click()
        expect(page.get_by_role("link", name="Download in German")).to_be_visible()


def test_copy_works_over_plain_http(page, server):
    page.goto(f"http://{REMOTE_HOST}:{server.address[1]}")
    assert not page.evaluate("isSecureContext")
    page.fill("#source-text", "hello")
    page.click("#copy-translation")
    expect(page.locator("#copy-translation")).to_have_text("Copied")
    page.locator("#source-text").press("ControlOrMeta+V")
    expect(page.locator("#source-text")).to_have_value("helloHELLO")


@pytest.mark.parametrize(("locale", "expected"), [("ja-JP", "English"), ("zh-CN", "Chinese")])
def test_caption_language_defaults_to_browser_language_or_english(browser, server, locale, expected):
    with browser.new_page(locale=locale) as page:
        page.goto(f"{server.url}/images")
        expect(page.locator("#caption-languages .chip")).to_have_text([expected])


def test_right_to_left_translation_has_its_direction(page):
    class ArabicModel(FakeModel):
        translation_languages = ("ar",)

    with start_server(ArabicModel()) as server:
        page.goto(server.url)
        page.fill("#source-text", "hello")
        expect(page.locator("#translation")).to_have_attribute("dir", "rtl")


def test_server_rejects_cross_origin_browser_form(page):
    with start_server() as other_server:
        fields = "".join(f'<input name="{name}" value="en">' for name in ("q", "source", "target"))
        page.set_content(
            f'<form method="post" action="{other_server.url}/translate">{fields}<button>Send</button></form>'
        )
        page.click("button")
        expect(page.locator("body")).to_contain_text("Cross-origin request is not allowed")
        assert not other_server.model.calls


@pytest.mark.skipif(not AXE_PATH.exists(), reason="requires axe-core: run `npm ci`")
@pytest.mark.parametrize(("color_scheme", "width"), [("light", 1100), ("dark", 360)])
def test_views_have_no_accessibility_violations_or_overflow(page, color_scheme, width, tmp_path):
    def check_page(name):
        page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
        violations = page.evaluate("axe.run({resultTypes: ['violations']}).then((results) => results.violations)")
        assert [(item["id"], item["nodes"][0]["html"]) for item in violations] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.emulate_media(color_scheme=color_scheme)
    page.set_viewport_size({"width": width, "height": 640})
    page.evaluate(AXE_PATH.read_text("utf-8"))
    page.fill("#source-text", f"{SENTENCE}, maybe")
    expect(page.locator("#text-confidence")).to_contain_text("low confidence")
    check_page("text")
    page.click("#target")
    check_page("languages")
    page.keyboard.press("Escape")
    drop_files(page, {"a.png": make_png("blue"), f"{'b' * 60}.jpg": b"invalid"})
    expect(page.locator("#image-summary")).to_have_text("1 of 2 captioned, 1 failed")
    check_page("images")
    drop_files(page, {"a.txt": b"One.\n\nTwo, maybe.\n", "b.csv": b"id,name\n1,tea\n", "c.docx": b"PK"})
    page.get_by_text("Low confidence in 1 of 2 segments").click()
    expect(page.get_by_role("button", name="Try again")).to_be_visible()
    check_page("documents")
