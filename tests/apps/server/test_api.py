"""Tests of the HTTP API's request and response formats, over a loopback socket."""

import base64
import io
import json
import zipfile

import pytest
from libretranslatepy import LibreTranslateAPI
from PIL import Image

from tests.support.server import make_png, start_server

GERMAN = "Der kleine Hund läuft über die Wiese und bellt."


@pytest.fixture(scope="module")
def server():
    with start_server() as client:
        yield client


def test_server_supports_libretranslate_client(server):
    client = LibreTranslateAPI(server.url, api_key="ignored-without-authentication")
    assert client.translate("Grüße & a+b=c\r\n\n", "de", "zh-Hans") == "GRÜSSE & A+B=C\r\n\n"
    assert client.translate(GERMAN, "auto", "en") == GERMAN.upper()
    top_detection = client.detect(GERMAN)[0]
    assert top_detection["language"] == "de" and 50 < top_detection["confidence"] <= 100
    languages = client.languages()
    assert [language["code"] for language in languages] == ["en", "de", "fr", "zh-Hans", "es"]
    assert languages[3] == {"code": "zh-Hans", "name": "Chinese", "targets": ["en", "de", "fr", "zh-Hans"]}


FIELDS = {"q": "grün", "source": "DE-at", "target": "zh_CN"}


@pytest.mark.parametrize(
    "request_options",
    [
        {"json": FIELDS | {"format": None, "api_key": "", "alternatives": -2, "unknown": 1}},
        {"data": FIELDS | {"alternatives": "", "format": "TEXT"}},
        {"params": FIELDS},
        {"params": {"source": "de", "target": "fr"}, "data": {"q": "grün"}},
        {"files": {name: (None, value) for name, value in FIELDS.items()}},
        {"data": "q=grün&source=de&target=en".encode()},  # unescaped, as `curl -d` sends it
    ],
)
def test_translate_accepts_json_form_query_and_multipart_fields(server, request_options):
    assert server.post("/translate", **request_options).json() == {"translatedText": "GRÜN"}


def test_translate_list_returns_detections_alternatives_and_confidences(server):
    payload = server.translate_text([GERMAN, "", "maybe"], source="auto", alternatives=4, with_confidence=True).json()
    assert payload["translatedText"] == [GERMAN.upper(), "", "MAYBE"]
    assert [detection["language"] for detection in payload["detectedLanguage"]] == ["de"] * 3
    assert payload["alternatives"][2] == ["MAYBE de"]
    assert payload["confidence"] == [0.9, 0.9, 0.25]


def test_translate_single_text_returns_scalar_values(server):
    assert server.translate_text("a", alternatives="1").json() == {"translatedText": "A", "alternatives": ["A de"]}
    assert server.translate_text(GERMAN, source="AUTO").json()["detectedLanguage"]["language"] == "de"


def test_translate_caps_alternatives_by_configured_beams():
    with start_server(beams=1) as greedy_server:
        assert greedy_server.translate_text("a", alternatives=3).json() == {"translatedText": "A", "alternatives": []}


def test_translate_html_preserves_tags_and_entities(server):
    page = '<meta charset="latin1"><p class="x">fish &amp; <b>crème</b> 猫 &lt;script&gt;</p><script>a()</script>'
    assert server.translate_text([page, "tea"], format="html", alternatives=2).json() == {
        "translatedText": [
            '<meta charset="latin1"><p class="x">FISH &amp; <b>CRÈME</b> 猫 &lt;SCRIPT&gt;</p><script>a()</script>',
            "TEA",
        ],
        "alternatives": [[], []],
    }
    assert server.translate_text("a &amp; b").json() == {"translatedText": "A &AMP; B"}


def test_detect_ranks_languages_and_defaults_to_english(server):
    assert server.post("/detect", json={"q": "12 🎂"}).json() == [{"confidence": 0, "language": "en"}]
    ranking = server.post("/detect", json={"q": ["两只猫在沙发上睡觉。", "今天天气很好。"]}).json()
    assert ranking[0]["language"] == "zh-Hans"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"q": ""}, "Invalid request: missing q parameter"),
        ({"q": [], "target": None}, "Invalid request: missing q parameter"),
        ({"source": None}, "Invalid request: missing source parameter"),
        ({"target": "xx"}, "xx is not supported; valid codes: en, de, fr, zh-Hans"),
        ({"target": "zh-Hant"}, "zh-Hant is not supported"),
        ({"target": "es"}, "es is not supported"),
        ({"source": "xx"}, "xx is not supported"),
        ({"format": "pdf"}, "Invalid request: format:"),
        ({"alternatives": "many"}, "Invalid request: alternatives:"),
        ({"q": ["a", 1]}, "Invalid request: q:"),
        ({"q": "\ud800"}, "Invalid request: malformed JSON"),
    ],
)
def test_translate_rejects_invalid_fields(server, fields, message):
    response = server.translate_text(**fields)
    assert response.status_code == 400 and response.json()["error"].startswith(message)


@pytest.mark.parametrize(
    ("content_type", "body", "message"),
    [
        ("application/json", b"{", "malformed JSON"),
        ("application/json", b"[" * 50_000, "malformed JSON"),
        ("application/json", b"[]", "must be an object"),
        ("application/x-www-form-urlencoded", b"q=gr%FCn&source=de&target=en", "not valid UTF-8"),
        ("multipart/form-data; boundary=x", b"nonsense", "multipart"),
        ("text/plain", b"hello", "Content-Type"),
    ],
    ids=range(6),
)
def test_translate_rejects_malformed_bodies(server, content_type, body, message):
    response = server.post("/translate", data=body, headers={"Content-Type": content_type})
    assert response.status_code == 400 and message in response.json()["error"]


def test_status_endpoints_respond_and_invalid_routes_fail(server):
    assert server.get("/health").json() == {"status": "ok"}
    assert server.get("/missing").json() == {"error": "Not Found"}
    assert server.get("/translate").status_code == 405
    assert server.get("/abilities").json()["model"] == "fake"


def test_translate_file_returns_download_url(server):
    payload = server.translate_file("notes.v2.TXT", b"one\r\n\r\n  two\r\n", source="auto", target="zh").json()
    assert list(payload) == ["translatedFileUrl"]
    download = server.get(payload["translatedFileUrl"].removeprefix(server.url))
    assert download.content == b"ONE\r\n\r\n  TWO\r\n"
    assert download.headers["Content-Disposition"] == 'attachment; filename="notes.v2_zh-Hans.TXT"'
    assert server.get("/download_file/0.notes.v2_zh-Hans.TXT").status_code == 404


def test_translate_file_preserves_order_and_counts_low_confidence_passages(server):
    text = "".join(f"line {number}{' maybe' if number % 100 == 0 else ''}.\n" for number in range(700))
    payload = server.translate_file("a.txt", text, with_confidence=True).json()
    assert (payload["passages"], payload["doubtfulPassages"]) == (700, 7)
    assert payload["lowConfidenceSegments"][1] == {
        "location": "line 101",
        "source": "line 100 maybe.",
        "translation": "LINE 100 MAYBE.",
        "confidence": 0.25,
    }
    assert server.get(payload["translatedFileUrl"].removeprefix(server.url)).text == text.upper()


def test_translate_file_accepts_only_whatwg_encodings(server):
    url = server.translate_file("a.txt", "привет".encode("cp1251"), encoding="cp1251").json()["translatedFileUrl"]
    assert server.get(url.removeprefix(server.url)).content.decode() == "ПРИВЕТ"
    assert (
        "expected a WHATWG encoding label" in server.translate_file("a.txt", b"a", encoding="punycode").json()["error"]
    )


def test_translate_file_rejects_unsupported_documents(server):
    assert "missing columns parameter" in server.translate_file("a.csv", b"id,name\n").json()["error"]
    assert server.translate_file("a.docx", b"PK").status_code == 400
    response = server.translate_file("scan.djvu", b"AT&T")
    assert response.status_code == 400 and "scan.djvu" in response.text and ".txt" in response.text


def test_caption_reports_invalid_file_and_continues(server):
    files = [("a.png", make_png("red")), ("b.jpg", b"not an image"), ("c.png", make_png("blue", frame_count=3))]
    payload = server.post("/caption", files=[("file", file) for file in files], data={"target": "de, zh-CN"}).json()
    error_record = payload["results"].pop(2)
    assert (
        error_record["file"] == "b.jpg"
        and error_record["error"].startswith("b.jpg: ")
        and "the data" not in error_record["error"]
    )
    assert payload["results"] == [
        {"file": "a.png", "text": "A red <i>image</i> de.", "lang": "de", "confidence": 0.8},
        {"file": "a.png", "text": "A red <i>image</i> zh.", "lang": "zh-Hans", "confidence": 0.8},
        {"file": "c.png", "text": "A blue <i>video</i> de.", "lang": "de", "confidence": 0.3},
        {"file": "c.png", "text": "A blue <i>video</i> zh.", "lang": "zh-Hans", "confidence": 0.3},
    ]


def test_caption_defaults_to_english_and_rejects_invalid_requests(server):
    files = {"file": ("a.png", make_png("red"))}
    assert server.post("/caption", files=files).json()["results"][0]["lang"] == "en"
    assert server.post("/caption", files=files, data={"to": "fr"}).json()["error"].startswith("fr is not supported")
    response = server.post("/caption", files={"file": ("a.png", b"")})
    assert (response.status_code, response.json()) == (400, {"error": "a.png: the file is empty"})


def test_caption_supports_styles_questions_and_previews(server):
    def request_caption(**fields):
        return server.post("/caption", files={"file": make_png("red")}, data=fields).json()

    assert request_caption(style="tags", target="fr")["results"][0]["text"] == "RED, COLOR"
    assert "Red in 1 frames" in request_caption(question="What color is this picture?")["results"][0]["text"]
    assert "cannot be combined" in request_caption(question="What?", style="long")["error"]
    first_record, second_record = request_caption(with_preview=True, target="en,de")["results"]
    preview = Image.open(io.BytesIO(base64.b64decode(first_record["preview"].partition(",")[2])))
    assert preview.getpixel((160, 160)) == pytest.approx((255, 0, 0), abs=5) and "preview" not in second_record


def test_glossary_applies_to_texts_and_documents(server):
    assert server.translate_text("a cat", glossary={"cat": "Katze"}).json() == {"translatedText": "A Katze"}
    url = server.translate_file("a.txt", "a cat", glossary='{"cat": "Katze"}').json()["translatedFileUrl"]
    assert server.get(url.removeprefix(server.url)).text == "A Katze"


@pytest.mark.parametrize("columns", ['id,"Description, long"', ["id", "Description, long"]])
def test_table_columns_may_contain_commas(server, columns):
    table = 'Price list\n\nid,"Description, long",note\nab,tea,hot\n'
    assert server.post("/table_columns", files={"file": ("a.csv", table)}).json() == ["id", "Description, long", "note"]
    url = server.translate_file("a.csv", table, columns=columns).json()["translatedFileUrl"]
    assert server.get(url.removeprefix(server.url)).text.endswith("\nAB,TEA,hot\n")


def test_caption_export_escapes_formulas_and_confines_sidecar_paths(server):
    def export_captions(export_format, *file_names):
        captions = [{"file": name, "text": "=1+1", "lang": "en"} for name in file_names]
        return server.post("/export_captions", json={"format": export_format, "captions": json.dumps(captions)})

    assert export_captions("csv", "a.png").content.decode("utf-8-sig") == "file,text,lang,confidence\na.png,'=1+1,en,\n"
    archive = zipfile.ZipFile(io.BytesIO(export_captions("sidecars", "x/a.b.png", "/../..\\c.png").content))
    assert archive.namelist() == ["x/a.b.txt", "c.txt"] and archive.read("c.txt") == b"=1+1"
    assert "a.png and A.jpg would share" in export_captions("sidecars", "a.png", "A.jpg").json()["error"]


def test_embed_accepts_either_texts_or_files(server):
    assert server.post("/embed", json={"q": ["blue", "red"]}).json() == {"embeddings": [[0, 0, 1], [1, 0, 0]]}
    assert server.post("/embed", files={"file": make_png("green")}).json() == {"embeddings": [[0, 1, 0]]}
    response = server.post("/embed", files={"file": make_png("green")}, data={"q": "green"})
    assert response.json() == {"error": "Invalid request: expected either q or file, got both"}
    assert server.post("/embed").json() == {"error": "Invalid request: expected either q or file, got neither"}


def test_classify_labels_texts_and_images(server):
    payload = server.post("/classify", json={"q": "a blue sky", "labels": ["red, dark", "blue"]}).json()
    assert payload == {"results": [{"label": "blue", "confidence": 0.75}]}
    payload = server.post(
        "/classify", files={"file": ("g.png", make_png("green"))}, data={"labels": "red,green"}
    ).json()
    assert payload == {"results": [{"file": "g.png", "label": "green", "confidence": 0.75}]}
    assert server.post("/classify", json={"q": "a", "labels": "red"}).status_code == 400
