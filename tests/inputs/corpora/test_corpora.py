import json

import pytest

from anytell.errors import InputError
from anytell.inputs.corpora import Caption, read_captions, read_lines, read_pairs, read_texts

PAIRS = [('A "red" dog, wet.', "Ein Hund"), ("German", "Deutsch")]
TSV = "".join(f"{a}\t{b}\n" for a, b in PAIRS)
TMX = """<tmx version="1.4"><header srclang="en"/><body>
<tu><tuv xml:lang="en-US"><seg>A <bpt i="1">&lt;b></bpt>"red"<ept i="1">&lt;/b></ept> <hi>dog</hi>, wet.</seg></tuv>
<tuv xml:lang="de-CH"><seg>Ein Hund</seg></tuv></tu>
<tu><tuv xml:lang="en"><seg>Alone</seg></tuv></tu>
<tu><tuv lang="DE"><seg>Deutsch</seg></tuv><tuv lang="EN"><seg>German</seg></tuv></tu></body></tmx>"""


def write_files(directory, files):
    """Write `files` (relative path to text or JSON value) under `directory`, and return the first path."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return directory / next(iter(files))


@pytest.mark.parametrize(
    "files",
    [
        {"x.en-de.tsv": TSV + "\nhalf\t\n"},
        {"cc3m_en-de.TSV": TSV},
        {"x.en_US-de_DE.txt": TSV},
        {"x.en-de.txt": TSV},
        {"x.en-de.tsv": "Source\tTarget\n" + TSV},
        {"x.csv": 'Pairs\n\nid;English;DE\n1;"A ""red"" dog, wet.";Ein Hund\n2;German;Deutsch\n'},
        {"x.en": 'A "red" dog, wet.\n\nGerman\n', "x.de": "Ein Hund\nallein\nDeutsch\n\n"},
        {"x.en.txt": 'A "red" dog, wet.\nGerman', "x.de.txt": "Ein Hund\r\nDeutsch\r\n"},
        {"x.tmx": TMX},
    ],
)
def test_read_pairs_supports_all_formats(tmp_path, files):
    path = write_files(tmp_path, files)
    (bitext,) = read_pairs(path)
    assert (bitext.a, bitext.b, bitext.pairs) == ("en", "de", PAIRS)
    assert read_pairs(path, ("deu", "en"))[0].pairs == [(b, a) for a, b in PAIRS]
    with pytest.raises(InputError, match="no en-fr pairs"):
        read_pairs(path, ("en", "fr"))


def test_read_pairs_returns_every_language_combination(tmp_path):
    path = write_files(tmp_path, {"x.tsv": "photo\ten\tde\tfr\n1\ta\tb\tc\n2\td\te\t\n"})
    assert [(bitext.a, bitext.b, len(bitext.pairs)) for bitext in read_pairs(path)] == [
        ("en", "de", 2),
        ("en", "fr", 1),
        ("de", "fr", 1),
    ]


def test_read_pairs_accepts_explicit_columns_and_languages(tmp_path):
    path = write_files(tmp_path, {"x.csv": "n,번역문,원문\n1,dog,개\n", "y.tsv": "개\tdog\n"})
    assert read_pairs(path, ("ko", "en"), columns=("원문", "번역문"))[0].pairs == [("개", "dog")]
    assert read_pairs(tmp_path / "y.tsv", ("ko", "en"))[0].pairs == [("개", "dog")]
    with pytest.raises(InputError, match="does not declare its languages"):
        read_pairs(tmp_path / "y.tsv")


def test_read_pairs_finds_aligned_files_by_directory_or_prefix(tmp_path):
    write_files(tmp_path / "en-de", {"test.en": "a\n", "test.de": "b\n", "train.en": "c\n", "train.de": "d\n"})
    assert read_pairs(tmp_path / "en-de")[0].pairs == [("c", "d")]
    assert read_pairs(tmp_path / "en-de", split="test")[0].pairs == [("a", "b")]
    assert read_pairs(tmp_path / "en-de/test")[0].pairs == [("a", "b")]


def test_read_pairs_reports_line_counts_of_misaligned_files(tmp_path):
    path = write_files(tmp_path, {"x.en": "one\ntwo\nthree\n", "x.de": "eins\n\nzwei\ndrei\n"})
    with pytest.raises(InputError, match=r"x\.en has 3 lines.*x\.de has 4 lines"):
        read_pairs(path)


@pytest.mark.parametrize(
    ("files", "error_pattern"),
    [
        ({"x.en-de.tsv": "a\tb\nc d\n"}, "row 2"),
        ({"x.en-de.tsv": "1\ta\tb\n"}, "found 3"),
        (
            {"x.en-de.tsv": "Ein Hund läuft über die große grüne Wiese.\tThe little dog runs across the wide meadow."},
            "reverse order",
        ),
        ({"x.en-de.tsv": ""}, "no sentence pairs"),
        ({"x.tmx": "<tmx><body>"}, "not valid TMX"),
        ({"x.en": "a\n"}, "no line-aligned file of another language"),
    ],
)
def test_read_pairs_rejects_invalid_files(tmp_path, files, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        read_pairs(write_files(tmp_path, files))


COCO = {"images": [{"id": 7, "file_name": "a.jpg"}], "annotations": [{"image_id": 7, "caption": "a dog "}]}
KARPATHY = {
    "images": [
        {"filename": "a.jpg", "filepath": "val2014", "split": "restval", "sentences": [{"raw": "a dog"}]},
        {"filename": "b.jpg", "split": "test", "sentences": [{"tokens": ["a", "cat"]}]},
    ]
}
FLICKR = {"Flickr_8k.trainImages.txt": "a.jpg\n", "Flickr8k.token.txt": "a.jpg#0\ta dog\nb.jpg.1#0\ta cat\n"}


parametrize_caption_formats = pytest.mark.parametrize(
    ("files", "media_path", "pass_directory"),
    [
        ({"x.tsv": "image\tlang\tcaption\na.jpg\ten\ta dog\n"}, "images/a.jpg", False),
        ({"train.tsv": "image\tlang\tcaption\na.avi\tEN\ta dog\n"}, "clips/a.avi", True),
        ({"captions.txt": "image,caption\na.jpg,a dog\n"}, "Images/a.jpg", True),
        ({"annotations/captions_val2017.json": COCO}, "val2017/a.jpg", False),
        ({"dataset_coco.json": KARPATHY}, "val2014/a.jpg", False),
        ({"train/metadata.jsonl": '{"file_name": "x/a.jpg", "text": "a dog"}\n\n'}, "train/x/a.jpg", True),
        ({"metadata.jsonl": '{"file_name": "a.jpg", "text": "a dog"}'}, "a.jpg", False),
        ({"x/a.txt": "a dog", "notes.txt": "no image", ".hidden/b.txt": "b", ".hidden/b.jpg": ""}, "x/a.JPG", True),
        (FLICKR, "Flicker8k_Dataset/a.jpg", False),
        (FLICKR, "Flicker8k_Dataset/a.jpg", True),
        ({f"Flickr8k_text/{name}": content for name, content in FLICKR.items()}, "Flicker8k_Dataset/a.jpg", True),
        (
            {f"Flickr8k_text/{name}": content for name, content in FLICKR.items()},
            "Flickr8k_Dataset/Flicker8k_Dataset/a.jpg",
            True,
        ),
        ({"annotations/f/en/train.json": [{"image": "f/a.jpg", "caption": "a dog", "image_id": 1}]}, "f/a.jpg", False),
        ({"val.json": [{"image": "a.mp4", "caption": ["a dog"], "image_id": 1}]}, "a.mp4", False),
    ],
)


@parametrize_caption_formats
def test_caption_recipe_supports_all_formats(tmp_path, files, media_path, pass_directory):
    from anytell.training.data.datasets import find_sources
    from anytell.training.recipes import RECIPES
    from anytell.training.recipes.zeronlg.captioning import _read_image_examples

    path = write_files(tmp_path, files | {media_path: ""})
    recipe = RECIPES["caption"](data=[str(tmp_path if pass_directory else path)])
    ((example,),) = _read_image_examples(recipe, find_sources(recipe)[0])
    assert (example.source, example.target, example.lang) == (tmp_path / media_path, "A dog.", "en")


@parametrize_caption_formats
def test_read_captions_supports_all_formats(tmp_path, files, media_path, pass_directory):
    path = write_files(tmp_path, files | {media_path: ""})
    assert read_captions(tmp_path if pass_directory else path) == [Caption(tmp_path / media_path, "en", "a dog")]


def test_read_captions_resolves_split_image_id_and_image_directory(tmp_path):
    write_files(tmp_path, {"k.json": KARPATHY, "c.json": COCO, **FLICKR})
    assert read_captions(tmp_path / "k.json", split="test", images="m")[0].image.as_posix() == "m/b.jpg"
    assert read_captions(tmp_path / "c.json")[0].image_id == 7
    assert [caption.image.name for caption in read_captions(tmp_path / "Flickr8k.token.txt")] == ["a.jpg", "b.jpg"]
    with pytest.raises(InputError, match="no test"):
        read_captions(tmp_path, split="test")


def test_read_captions_infers_language(tmp_path):
    short_records, long_records = (
        [{"image": "a.jpg", "caption": text}] for text in ("Hund", "Ein Hund läuft über die große grüne Wiese.")
    )
    table = "image,lang,caption\na.jpg,en,a dog\na.jpg,de,Hund\n"
    write_files(
        tmp_path,
        {
            "de/a.json": short_records,
            "a.de.json": short_records,
            "b.json": long_records,
            "c.json": short_records,
            "d.csv": table,
        },
    )
    for name, lang in ("de/a.json", None), ("a.de.json", None), ("b.json", None), ("c.json", "de"), ("d.csv", "deu"):
        assert [caption.lang for caption in read_captions(tmp_path / name, lang)] == ["de"]
    with pytest.raises(InputError, match="no captions in en"):
        read_captions(tmp_path / "a.de.json", "en")


@pytest.mark.parametrize(
    ("files", "error_pattern"),
    [
        ({"a.jsonl": '{"file_name": "a.jpg", "text": "b"}\n{"file'}, "line 2: not valid JSON"),
        ({"a.json": [{"image": "a.jpg"}]}, "missing key 'caption'"),
        ({"a.json": [{"image": "a.jpg", "caption": 5}]}, "must be strings"),
        ({"a.json": [1]}, "not a known caption format"),
        ({"a.json": "[" * 100_000}, "nested"),
        ({"a.json": COCO | {"images": []}}, "has no image filename"),
        ({"a.csv": "image,lang,caption\na.jpg,en,a\nb.jpg,,b\n"}, "b.jpg has no language"),
        ({"a.csv": "image,lang,caption\na.jpg,en.,a\n"}, "expected a language code"),
        ({"a.csv": "a.jpg,a dog\n"}, "needs a header"),
    ],
)
def test_read_captions_rejects_invalid_files(tmp_path, files, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        read_captions(write_files(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"coco.de.txt": " Ma\u0308nner \r\n\r\nb"}, {"de": ["Männer", "b"]}),
        ({"ne.txt": "a\n"}, {"ne": ["a"]}),
        ({"cc3m_en.tsv": 'a, b\n"c, d\n'}, {"en": ["a, b", '"c, d']}),
        ({"cc3m_en-zh.tsv": "a\t猫\n"}, {"en": ["a"], "zh": ["猫"]}),
        ({"x.tsv": "photo\tlang\tcaption\n1\ten\ta\n1\tde\tb\n2\ten\tc\n"}, {"en": ["a", "c"], "de": ["b"]}),
        ({"x.tsv": "photo\ten\tde\n1\ta\t\n2\tb\tc\n"}, {"en": ["a", "b"], "de": ["c"]}),
        ({"x.fr.csv": "id,text\n1,a\n"}, {"fr": ["a"]}),
        ({"c.json": COCO}, {"en": ["a dog"]}),
        ({"fix_it.txt": "The little dog runs across\nthe wide green meadow.\n"}, None),
    ],
)
def test_read_texts_supports_all_formats(tmp_path, files, expected):
    path = write_files(tmp_path, files)
    assert read_texts(path) == (expected or {"en": read_lines(path)})


def test_read_texts_requires_determinable_language(tmp_path):
    path = write_files(tmp_path, {"x.txt": "a\n", "x.en.txt": "a\n"})
    assert read_texts(path, "cs") == {"cs": ["a"]}
    with pytest.raises(InputError, match="cannot determine the language"):
        read_texts(path)
    with pytest.raises(InputError, match="no text in cs"):
        read_texts(tmp_path / "x.en.txt", "cs")
