"""Tests of XMP sidecars, with exiftool as the independent reader."""

import json
import shutil
import subprocess

import pytest

from anytell.apps.output_formats import CaptionRecord
from anytell.apps.sidecars.xmp import XmpSidecarFormat
from anytell.errors import InputError
from anytell.runtime.results import Result

EXISTING_SIDECAR = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<r:Description r:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="a&#10;b"/>
<r:Description r:about="" xmlns:d="http://purl.org/dc/elements/1.1/" {attributes}>
<d:subject><r:Bag><r:li>Dog</r:li><r:li>Café</r:li></r:Bag></d:subject>{elements}
</r:Description></r:RDF></x:xmpmeta>
<?xpacket end="w"?>"""


def build_sidecar(attributes="", **description_by_language):
    items = "".join(
        f'<r:li xml:lang="{language.replace("_", "-")}">{text}</r:li>'
        for language, text in description_by_language.items()
    )
    elements = f"<d:description><r:Alt>{items}</r:Alt></d:description>" if items else ""
    return EXISTING_SIDECAR.format(attributes=attributes, elements=elements).encode()


def serialize_xmp(existing_data, *, overwrite=False, **texts_by_style):
    texts_by_style = {"short": ("A <dog> & cat.", "Ein Hund."), "tags": ("dog, lawn", "Hund")} | texts_by_style
    results_by_style = {
        style: [Result(text, language, 0.9) for text, language in zip(texts, ("en", "de"), strict=False)]
        for style, texts in texts_by_style.items()
    }
    record = CaptionRecord("a.jpg", results_by_style["short"], results_by_style=results_by_style)
    return XmpSidecarFormat(overwrite).serialize(record, existing_data)


def read_with_exiftool(data):
    if not shutil.which("exiftool"):
        pytest.skip("requires exiftool")
    command = ["exiftool", "-json", "-XMP:all", "-Warning", "-"]
    return json.loads(subprocess.run(command, input=data, capture_output=True, check=True).stdout)[0]


def test_exiftool_reads_new_sidecar():
    data = serialize_xmp(None, long=("A dog\x1b runs. It is brown.",))
    assert read_with_exiftool(data) == {
        "SourceFile": "-",
        "AltTextAccessibility": "A <dog> & cat.",
        "AltTextAccessibility-en": "A <dog> & cat.",
        "AltTextAccessibility-de": "Ein Hund.",
        **dict.fromkeys(
            ("ExtDescrAccessibility", "ExtDescrAccessibility-en", "Description", "Description-en"),
            "A dog runs. It is brown.",
        ),
        "Subject": ["dog", "lawn", "Hund"],
    }
    assert data.index(b"x-default") < data.index(b'"en"')
    assert serialize_xmp(data, long=("A dog\x1b runs. It is brown.",), overwrite=True) == data


@pytest.mark.parametrize(
    ("existing_data", "overwrite", "expected_descriptions"),
    [
        (build_sidecar(x_default="Rex"), False, {"": "Rex"}),
        (build_sidecar('d:description="Rex"'), False, {"": "Rex"}),
        (build_sidecar(x_default="Rex", en_US="Rex"), False, {"": "Rex", "-en-US": "Rex", "-de": "Ein Hund."}),
        (build_sidecar(x_default="Rex", de="Rex"), True, {"": "Ein Hund.", "-en": "A dog.", "-de": "Ein Hund."}),
        (
            build_sidecar(x_default="Rex", fr="Rex"),
            True,
            {"": "Rex", "-fr": "Rex", "-en": "A dog.", "-de": "Ein Hund."},
        ),
    ],
    ids=range(5),
)
def test_merge_preserves_other_fields_and_replaces_text_only_with_overwrite(
    existing_data, overwrite, expected_descriptions
):
    options = {"overwrite": overwrite, "short": ("A dog.", "Ein Hund.")}
    data = serialize_xmp(existing_data, **options)
    fields = read_with_exiftool(data)
    descriptions = {name.removeprefix("Description"): fields[name] for name in fields if name.startswith("Description")}
    assert descriptions == expected_descriptions and "Warning" not in fields
    assert (fields["Rating"], fields["Label"], fields["AltTextAccessibility"]) == (4, "a\nb", "A dog.")
    assert fields["Subject"] == ["Dog", "Café", "lawn", "Hund"]
    assert serialize_xmp(data, **options) == data


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_merge_reads_other_unicode_encodings(encoding):
    assert serialize_xmp(build_sidecar().decode().encode(encoding)) == serialize_xmp(build_sidecar())


@pytest.mark.parametrize(
    "data",
    [b"notes", b"<html/>", b'<!DOCTYPE x [<!ENTITY e "a">]><x>&e;</x>', b"<a>" * 5000 + b"</a>" * 5000],
    ids=["text", "other-xml", "doctype", "nested"],
)
def test_invalid_sidecar_is_rejected(data):
    with pytest.raises(InputError, match=r"a\.jpg\.xmp is not valid XMP"):
        serialize_xmp(data)


def test_existing_sidecar_name_takes_precedence(tmp_path):
    get_path = XmpSidecarFormat(overwrite=False).get_path
    assert get_path(str(tmp_path / "a.jpg")).name == "a.jpg.xmp"
    (tmp_path / "a.xmp").touch()
    assert get_path(str(tmp_path / "a.jpg")).name == "a.xmp"
