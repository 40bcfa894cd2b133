"""Unicode, capitals, quotations and unrecognized syntax through the pipeline, with scripted translators."""

import re
import unicodedata

import pytest

from anytell.inputs.text import sentences
from anytell.runtime.results import LOW_CONFIDENCE_THRESHOLD, Result
from anytell.runtime.translation.text_pipeline import translate_texts

VOCABULARY = ["the", "in", "der", "im", "live", "USA", "Hund", "Garten", "warning", "The", "rest", "API"]
GERMAN_SENTENCE = "Der kleine Hund läuft jeden Morgen über die große Wiese."


def encode_word(word):
    return [VOCABULARY.index(word)] if word in VOCABULARY else [99] * len(word)


def translate(text, transform, source="en", to="de", **options):
    """Return the result for `text`, and the model's inputs. `transform` is a function or a dict."""
    inputs = []

    def translate_sentences(batch):
        inputs.extend(batch)
        return [Result(transform(item) if callable(transform) else transform[item], to, 0.9) for item in batch]

    options = {"use_markers": False, "encode": encode_word} | options
    return translate_texts([text], translate_sentences, to=to, source=source, **options)[0], inputs


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        ("de", unicodedata.normalize("NFD", "Das Mädchen öffnet die Tür."), "Das Mädchen öffnet die Tür."),
        ("de", "Die Kin&shy;der spie\xadlen im Gar<wbr>ten.", "Die Kinder spielen im Garten."),
        ("de", "DER HUND SCHLÄFT IM GARTEN.", "Der Hund schläft im Garten."),
        ("en", "I LIVE IN THE USA.", "I live in the USA."),
        ("en", "WARNING: Use the REST API.", "Warning: Use the REST API."),
        ("ja", "これはREST APIです。", "これはREST APIです。"),
    ],
)
def test_model_input_is_normalized_and_identity_returns_original(source, text, expected):
    result, inputs = translate(text, str, source, "fr")
    assert (result.text, inputs) == (text, [expected])


def test_capitals_are_restored():
    outputs = {"Warning: It is wet.": "Warnung: Es ist nass.", "Warning": "Warnung", "I live.": "Ich weiß."}
    assert translate("WARNING: It is wet.", outputs)[0].text == "WARNUNG: Es ist nass."
    assert translate("I LIVE.", outputs)[0].text == "ICH WEISS."
    assert translate("これはREST APIです。", lambda _: "It is a REST API.", "ja", "en")[0].text == "It is a REST API."


def test_misspelled_acronyms_are_repaired_and_translated_ones_preserved():
    result, _ = translate("Use HTTPS for the EXE of NATO and UN.", lambda _: "HTPS für ExE der OTAN und UNO.")
    assert result.text == "HTTPS für EXE der OTAN und UNO."
    assert translate("Use HTTPS in the USA.", str, use_markers=True)[1] == ["Use ① in the USA."]


@pytest.mark.parametrize("first_output", ["He said: \"I'm tired.", 'He said: "I\'m tired."', "He said: I'm tired."])
def test_quotation_across_sentences_gets_one_matching_pair(first_output):
    outputs = {"Il a dit : « Je suis fatigué.": first_output, "Je rentre.": "I go home."}
    result, _ = translate("Il a dit : « Je suis fatigué. Je rentre. »", outputs, "fr", "en")
    assert result.text == "He said: “I'm tired. I go home.”"


@pytest.mark.parametrize("span", ["%#@files@", "%'d", "%<PRIu64>", "@:shop.name", "%name%", "%-08.3lf", "§a"])
def test_format_specifier_is_one_placeholder(span):
    result, inputs = translate(f"See {span} now.", str.upper)
    assert (result.text, inputs) == (f"SEE {span} NOW.", ["See X1 now."])


def test_bar_separates_segments():
    result, inputs = translate("Home | My shop • Help|About", str.upper)
    assert (result.text, inputs) == ("HOME | MY SHOP • HELP|ABOUT", ["Home", "My shop", "Help", "About"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Open the [red door] now.", "OPEN THE [RED DOOR] NOW."),
        ("Open the [red door](door.html) or [b]it[/b] now.", "OPEN THE [RED DOOR](door.html) OR [b]IT[/b] NOW."),
        ("Open the door (the red one) now.", "OPEN THE DOOR (THE RED ONE) NOW."),
        ("Set items[key] to x^y now.", "SET items[key] TO x^y NOW."),
    ],
)
def test_syntax_that_the_model_drops_is_restored(text, expected):
    result, _ = translate(text, lambda sentence: re.sub(r"[][()^]", "", sentence).upper())
    assert (result.text, result.confidence) == (expected, 0.9)


def test_invented_syntax_is_flagged():
    assert translate("Open it.", lambda _: "Öffne [es.")[0].confidence < LOW_CONFIDENCE_THRESHOLD


def test_alignment_locates_tags():
    def align(source_text, output_text, ranges):
        assert [source_text[start:end] for start, end in ranges] == ["red"]
        return [re.search("rouge", output_text).span()]

    result, inputs = translate("A <b>red</b> car.", lambda _: "Une voiture rouge.", to="fr", align=align)
    assert (result.text, inputs) == ("Une voiture <b>rouge</b>.", ["A red car."])


def test_short_sentences_are_in_the_named_source_language():
    assert translate(f"{GERMAN_SENTENCE} {GERMAN_SENTENCE} Keep out. Thank you.", str)[1] == ["Keep out.", "Thank you."]


def test_initial_word_of_unknown_language_is_not_a_name():
    options = {"is_name": lambda word: word.lower() not in ("sleeps", "here"), "use_markers": True}
    assert translate("Muž spí na lavičce.", str, "cs", "en", **options)[1] == ["Muž spí na lavičce."]
    assert translate("Oluwa sleeps here.", str, **options)[1] == ["① sleeps here."]


def test_run_on_sentence_is_split_into_short_clauses_for_marker_models():
    text = "a man walks along the road, a woman reads a book, two children play in the park, " * 40
    result, inputs = translate(text, str.upper, use_markers=True)
    assert result.text == text.upper()
    assert max(len(clause.split()) for clause in inputs) <= 20


def test_sentence_splitter_receives_bounded_windows(monkeypatch):
    lengths, segment = [], sentences.sentencex.segment
    monkeypatch.setattr(
        sentences.sentencex, "segment", lambda lang, text: lengths.append(len(text)) or segment(lang, text)
    )
    assert list(sentences.find_sentence_boundaries("我有一只狗。" * 2000, "zh")) == list(range(6, 12_000, 6))
    assert max(lengths) <= 2000
    assert sum(lengths) < 1.2 * 12_000
