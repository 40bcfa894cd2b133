"""Segmentation, protected spans, retries and reassembly, with fake sentence translators."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.errors import InputError, LimitError
from anytell.inputs.text.markers import CLOSE_MARKERS, MARKERS, OPEN_MARKERS, PLACEHOLDERS
from anytell.runtime.results import Result
from anytell.runtime.translation.text_pipeline import translate_texts

PROPERTY_SETTINGS = settings(max_examples=150, derandomize=True, deadline=None, database=None)
GERMAN_SENTENCE = "Der kleine Hund läuft jeden Morgen über die große Wiese."


class FakeTranslator:
    """Translates sentences with a function or a dict, and records its inputs."""

    def __init__(self, transform=str.upper):
        self.transform, self.inputs = transform, []

    def __call__(self, sentences):
        self.inputs += sentences
        if callable(self.transform):
            return [Result(self.transform(sentence), "de", 0.8) for sentence in sentences]
        return [Result(self.transform.get(sentence, "verloren"), "de", 0.8) for sentence in sentences]


def translate_text(text, transform=str.upper, to="de", **options):
    return translate_texts([text], FakeTranslator(transform), to=to, **options)[0].text


def get_model_inputs(text, to="de", **options):
    """Return the sentences that the pipeline passes to the translator for `text`."""
    translator = FakeTranslator()
    translate_texts([text], translator, to=to, **options)
    return translator.inputs


def remove_markers(text):
    return " ".join(re.sub(f"[{MARKERS}]", "", text).upper().split())


def remove_non_words(text):
    return " ".join(re.findall(r"\b[A-Za-z]{2,}\b", text)).upper() + "."


def test_translate_texts_translates_sentences_in_order():
    text = "The gate was open. A goat walked in. Dr. Lee saw it. Nobody moved. Then it rained."
    assert get_model_inputs(text) == [
        "The gate was open.",
        "A goat walked in.",
        "Dr. Lee saw it.",
        "Nobody moved.",
        "Then it rained.",
    ]
    assert translate_text(text) == text.upper()


@pytest.mark.parametrize(
    "text", ["Shopping\n\n\n    two pears\n\tone loaf  \n", "- one\r\n* two |\rthree\u2028four\x0c"]
)
def test_translate_texts_preserves_layout(text):
    assert translate_text(text) == text.upper()
    assert all(
        sentence.replace(" ", "").isalpha() and sentence == sentence.strip() for sentence in get_model_inputs(text)
    )


@pytest.mark.parametrize("transform", [str.upper, remove_markers])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "The cake is ready. 🎂 Bring the family 👨‍👩‍👧 at noon.",
            "THE CAKE IS READY. 🎂 BRING THE FAMILY 👨‍👩‍👧 AT NOON.",
        ),
        (
            "Read https://example.org/red-house?page=2, then write to help@example.org.",
            "READ https://example.org/red-house?page=2, THEN WRITE TO help@example.org.",
        ),
        ("Dear {{guest}}, room %2$d is free until {day}.", "DEAR {{guest}}, ROOM %2$d IS FREE UNTIL {day}."),
        ("{\\an8}<i>Who is there?</i>\n- Only me.", "{\\an8}<i>WHO IS THERE?</i>\n- ONLY ME."),
        ("A <e1>red</e1> car and <x1/> a < b & c.", "A <e1>RED</e1> CAR AND <x1/> A < B & C."),
        ("* A **very big** dog and *a* cat in C#", "* A **VERY BIG** DOG AND *A* CAT IN C#"),
        ("Step ① comes before ⑴ and ❶.", "STEP ① COMES BEFORE ⑴ AND ❶."),
        ("He said <b>go home. Then</b> he left.", "HE SAID <b>GO HOME. THEN</b> HE LEFT."),
        ("{n, plural, one {# file left} other {# files left}}", "{n, plural, one {# FILE LEFT} other {# FILES LEFT}}"),
    ],
)
def test_translate_texts_restores_protected_spans(text, expected, transform):
    assert translate_text(text, transform) == expected


SPANS = [
    *["https://a.org/wiki/Bank_(river)", "www.a.org/b?c=d&e#f", "a.b+c@mail.example.co.uk", "example.com", "notes.txt"],
    *["/usr/local/bin", "C:\\Users\\me", "`rm -rf a`", "<code>ls a</code>", "snake_case", "getName()", "--dry-run"],
    *["%s", "%(name)s", "%.2f", "%1$s", "%@", "%1", "{0}", "{}", "{a:>{b}}", "${path}", "%{n}", "{% if a %}", "$user"],
    *["@anna", "#topic", ":name", "&amp;", "<x12/>", '<img src="a b.png">', "🇩🇪", "👍🏽", "1️⃣", "❤️", "→", "②", "\ud83d"],
    *[
        "1,234.50",
        "12 500,5",
        "50 %",
        "km²",
        "½",
        "+49 (0) 30 1234567",
        "(555) 123-4567",
        "01 23 45 67 89",
        "-40.5",
        "$300",
        "15%",
        "12:30",
        "2024-03-01",
        "3/4",
        "v1.2.3",
        "A320",
        "COVID-19",
        "١٢٣",
        "ab12" * 20,
    ],
]


@pytest.mark.parametrize("span", SPANS, ids=ascii)
def test_translate_texts_replaces_each_span_with_one_marker(span):
    assert get_model_inputs(f"See {span}, then {span}.") == ["See ①, then ②."]
    assert translate_text(f"See {span}, then go.", remove_non_words) == f"SEE {span}, THEN GO."


@pytest.mark.parametrize(
    "text", ["It`s and/or it`s not.", "Note: well--it is e.g. fine.", "If a <b and c> d, go.", "Lehrer*innen"]
)
def test_translate_texts_does_not_mask_ordinary_text(text):
    assert get_model_inputs(text) == [text]


def test_translate_texts_treats_list_numbers_and_block_tags_as_layout():
    text = "2) Save it.\n<ul><li>one</li><li>two<br>three</li></ul>"
    assert get_model_inputs(text) == ["Save it.", "one", "two", "three"]
    assert translate_text(text) == "2) SAVE IT.\n<ul><li>ONE</li><li>TWO<br>THREE</li></ul>"


def test_translate_texts_ends_url_at_chinese_character():
    assert get_model_inputs("请访问https://a.org/b获取信息。") == ["请访问①获取信息。"]


def test_translate_texts_retries_missing_number_as_literal_and_validates_it():
    assert get_model_inputs("On the 3rd, 2 dogs ate 150 buns.") == ["On the ①rd, ② dogs ate ③ buns."]
    translations = {"I see 2 dogs.": "Ich sehe 2 Hunde.", "I see X1 dogs.": "Da sind X1 Hunde."}
    assert translate_text("I see 2 dogs.", translations) == "Ich sehe 2 Hunde."
    assert translate_text("I see 2 dogs.", translations | {"I see 2 dogs.": "Ich sehe 12 Hunde."}) == "Da sind 2 Hunde."


def test_translate_texts_separates_adjacent_numbers():
    assert translate_text("In 2019, 300 came.", {"In ①, ② came.": "①②人来了。"}, to="zh") == "2019 300人来了。"


def test_translate_texts_preserves_magnitudes_between_chinese_and_english():
    assert (
        translate_text("5月有3.5万人。", {"5月有①人。": "In May, ① people."}, to="en", source="zh")
        == "In May, 35,000 people."
    )
    assert (
        translate_text("It has 3.5 million cats.", {"It has ① cats.": "它有①只猫。"}, to="zh", source="en")
        == "它有350万只猫。"
    )


def test_translate_texts_copies_names():
    options = {"is_name": {"Oluwa", "Żak"}.__contains__}
    assert get_model_inputs("Then Oluwa Żak met Bob.", **options) == ["Then ① met Bob."]
    assert translate_text("Then Oluwa Żak met Bob.", remove_markers, **options) == "THEN Oluwa Żak MET BOB."


def test_translate_texts_sends_literals_when_markers_are_disabled():
    assert get_model_inputs("Pay 1,200 to {name} now.", use_markers=False) == ["Pay 1,200 to X2 now."]


def test_translate_texts_moves_tags_with_their_content():
    translations = {"A ⑴red❶ ⑵car❷ for ①.": "Pour ①, une ⑵voiture❷ ⑴ rouge ❶."}
    assert translate_text("A <g1>red </g1><g2>car</g2> for <x1/>.", translations, to="fr") == (
        "Pour <x1/>, une <g2>voiture</g2> <g1>rouge</g1>."
    )


def test_translate_texts_restores_missing_tags_around_translated_content():
    translations = {"A ⑴red❶ car stops.": "Une voiture rouge s'arrête.", "red": "Rouge."}
    assert translate_text("A <e1>red</e1> car stops.", translations, to="fr") == "Une voiture <e1>rouge</e1> s'arrête."


def test_translate_texts_does_not_split_sentence_with_more_tags_than_markers():
    words = ["one", "two", "three", "four", "five", "six"]
    text = " ".join(f"<g{index}>{word}</g{index}>" for index, word in enumerate(words))
    assert get_model_inputs(text)[0] == "⑴one❶ ⑵two❷ ⑶three❸ four five six"
    assert translate_text(text) == " ".join(f"<g{index}>{word.upper()}</g{index}>" for index, word in enumerate(words))


def test_translate_texts_rejects_nesting_above_limit():
    assert translate_text("<b>a " * 200 + "</b>" * 200) == "<b>A " * 200 + "</b>" * 200
    with pytest.raises(LimitError, match="nested"):
        translate_text("<b>a " * 201 + "</b>" * 201)


def test_translate_texts_skips_translator_for_text_without_words():
    texts, translator = ["", "   ", "...", "* * *", "?!", "🎂", "12:30", "<b>%s</b>"], FakeTranslator()
    assert [result.text for result in translate_texts(texts, translator, to="de")] == texts
    assert translator.inputs == []


def test_translate_texts_rejects_non_string_input():
    with pytest.raises(InputError, match="NoneType"):
        translate_texts([None], FakeTranslator(), to="de")


def test_translate_texts_deduplicates_sentences():
    translator = FakeTranslator()
    results = translate_texts(["Go home. Go home.", "Go home.", "  Go home. 🎂"], translator, to="de")
    assert [result.text for result in results] == ["GO HOME. GO HOME.", "GO HOME.", "  GO HOME. 🎂"]
    assert translator.inputs == ["Go home."]


def test_translate_texts_splits_long_sentence_at_clauses_and_rejoins_it():
    clauses = [f"the {animal} walked slowly along the old road to the far side of town" for animal in "bcdefghijk"]
    text = "Then " + ", ".join(clauses) + "."
    assert all(len(model_input.split()) <= 64 and model_input[-1] in ",." for model_input in get_model_inputs(text))

    def translate_as_sentence(clause):
        return clause.replace("road", "lane").capitalize().rstrip(",.") + "."

    assert translate_text(text, translate_as_sentence, to="fr") == text.replace("road", "lane")


@pytest.mark.parametrize(
    "text", ["word " * 300, "我们在这里" * 100, "ab" * 2000, ", ".join(f"item {index}00" for index in range(30))]
)
def test_translate_texts_does_not_truncate_long_input(text):
    assert translate_text(text) == text.upper()
    assert all(len(model_input) <= 1024 and len(model_input.split()) <= 64 for model_input in get_model_inputs(text))


def test_translate_texts_retries_degenerate_output():
    degenerate_output = "vorher " * 20
    assert translate_text("beforehand", {"beforehand": degenerate_output, "Beforehand.": "Vorher."}) == "Vorher."
    translations = {
        "NEWS SPORT NEWS WEATHER": "NEU " * 9,
        "News sport news weather": "Nachrichten Sport Nachrichten Wetter",
    }
    assert translate_text("NEWS SPORT NEWS WEATHER", translations) == "NACHRICHTEN SPORT NACHRICHTEN WETTER"


@pytest.mark.parametrize(("output", "expected"), [("vorher " * 50, "vorher"), ("之前" * 9, "之前"), ("", "beforehand")])
def test_translate_texts_collapses_persistent_degenerate_output_with_zero_confidence(output, expected):
    word_result, paragraph_result = translate_texts(
        ["beforehand", "It is so.\nbeforehand"],
        FakeTranslator(lambda text: output if "fore" in text else "Ja."),
        to="de",
    )
    assert (word_result.text, word_result.confidence, paragraph_result.confidence) == (expected, 0, 0)


def test_translate_texts_preserves_repetition_in_source():
    (result,) = translate_texts(["No, no, no!"], FakeTranslator({"No!": "Nein!"}), to="de")
    assert (result.text, result.confidence) == ("Nein, nein, nein!", 0.8)
    (result,) = translate_texts(["Oh no, no, no!"], FakeTranslator({"Oh no, no, no!": "Oh nein, nein, nein!"}), to="de")
    assert (result.text, result.confidence) == ("Oh nein, nein, nein!", 0.8)


def test_translate_texts_copies_text_detected_as_target_language():
    assert get_model_inputs(f"{GERMAN_SENTENCE} Ja. Gut so.", glossary={"Hund": "dog"}) == []
    assert translate_text(GERMAN_SENTENCE, glossary={"Hund": "dog"}) == GERMAN_SENTENCE
    assert (
        translate_text(f"{GERMAN_SENTENCE} The little dog runs across the meadow.")
        == f"{GERMAN_SENTENCE} THE LITTLE DOG RUNS ACROSS THE MEADOW."
    )
    assert translate_text("Hallo", source="de-AT") == "Hallo"


@pytest.mark.parametrize(
    ("text", "to"),
    [("Die Hard", "de"), ("Guten Morgen", "de"), ("Un homme attend que le train arrive sur le quai.", "en")],
)
def test_translate_texts_translates_text_not_reliably_detected_as_target_language(text, to):
    assert get_model_inputs(text, to=to) == [text]


def test_translate_texts_adapts_sentence_separator_to_target_script():
    assert translate_text("Hello. <b>Go home.</b> Hello.", {"Hello.": "你好。", "Go home.": "回家。"}, to="zh") == (
        "你好。<b>回家。</b>你好。"
    )
    assert translate_text("你好。回家。", {"你好。": "Hello.", "回家。": "Go home."}, to="en") == "Hello. Go home."


def test_translate_texts_enforces_glossary_terms():
    glossary = {"key": "Taste", "key ring": "anneau", "Apple": "Apple", "C++": "C++", "猫": "Kater", "step": "①"}
    text = "Key ring or key, not keys, for Apple's apple at a.org/key in C++ with a step."
    assert (
        translate_text(text, glossary=glossary)
        == "Anneau OR Taste, NOT KEYS, FOR Apple'S APPLE AT a.org/key IN C++ WITH A ①."
    )
    assert get_model_inputs("我的猫很好。", glossary=glossary) == ["我的①很好。"]
    assert (translate_text("key", glossary=glossary), get_model_inputs("key", glossary=glossary)) == ("Taste", [])


def test_translate_texts_returns_valid_distinct_alternatives():
    def translate_sentences(sentences):
        return [
            Result(text.upper(), "de", 0.5, ("lost", text.upper(), text.lower(), text.title())) for text in sentences
        ]

    (result,) = translate_texts(["Pay {sum} now."], translate_sentences, to="de", alternatives=2)
    assert (result.text, result.alternatives) == ("PAY {sum} NOW.", ("pay {sum} now.", "Pay {sum} Now."))


ATOMS = [
    "red",
    "car",
    "Go",
    "猫",
    " ",
    " ",
    " ",
    ". ",
    ", ",
    "。",
    "\n",
    '"',
    "- ",
    "🎂",
    " 42 ",
    " 7 ",
    "{n}",
    "<x1/>",
]
UNNESTED_TEXT = st.lists(st.sampled_from(ATOMS), max_size=12).map("".join)
NESTED_TEXT = st.recursive(
    UNNESTED_TEXT, lambda inner: st.lists(inner | inner.map("<g>{}</g>".format), max_size=5).map("".join), max_leaves=12
)


def number_tags(text):
    """Give each <g> element a unique number, as in <g1>...</g1>."""
    tag_numbers, stack = iter(range(1, 1000)), []

    def number_tag(match):
        if match[0] == "</g>":
            return f"</g{stack.pop()}>"
        stack.append(next(tag_numbers))
        return f"<g{stack[-1]}>"

    return re.sub("</?g>", number_tag, text)


def get_tag_parents(text):
    """Return the parent of each element by name, asserting that the tags are unique and well-nested."""
    parent_by_tag, stack = {}, [None]
    for is_closing, name in re.findall(r"<(/?)(g\d+)>", text):
        if is_closing:
            assert stack.pop() == name
        else:
            assert name not in parent_by_tag
            parent_by_tag[name] = stack[-1]
            stack.append(name)
    assert stack == [None]
    return parent_by_tag


@PROPERTY_SETTINGS
@given(
    st.text() | NESTED_TEXT | st.lists(st.sampled_from([*ATOMS, *SPANS, *MARKERS, "<b>", "</b>", "<br>"])).map("".join)
)
def test_translate_texts_round_trips_with_identity_translator(text):
    assert translate_text(text, lambda sentence: sentence) == text


@PROPERTY_SETTINGS
@given(NESTED_TEXT.map(number_tags), st.integers(0, 1000))
def test_translate_texts_preserves_spans_tags_and_lines_with_any_translator(text, seed):
    def corrupt_sentence(sentence):
        rng = random.Random(f"{seed}{sentence}")
        tokens = re.findall(r"[a-zA-Z]+|.", sentence) + rng.sample([*MARKERS, "\n", "<g1>", "</g2>", "wort", "."], 3)
        rng.shuffle(tokens)
        return "".join(tokens[rng.choice([0, 0, 1, len(tokens)]) :])

    translator = FakeTranslator(corrupt_sentence)
    output = translate_texts([text], translator, to="de")[0].text
    assert get_tag_parents(output) == get_tag_parents(text)
    for span in "🎂", "42", "{n}", "<x1/>", "\n":
        assert output.count(span) == text.count(span)
    assert not set(output) & set(MARKERS)
    for sentence in translator.inputs:
        for markers in PLACEHOLDERS, OPEN_MARKERS:
            used_markers = "".join(character for character in sentence if character in markers)
            assert used_markers == markers[: len(used_markers)]
        assert not re.search(rf"[{OPEN_MARKERS}]\s|\s[{CLOSE_MARKERS}]", sentence)
