"""Quantities through the pipeline, with scripted translators."""

import random
import re
from decimal import Decimal

import pytest
from babel.numbers import format_decimal, parse_decimal
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.inputs.text.quantities.notation import get_notation
from anytell.inputs.text.quantities.parser import find_quantities
from anytell.runtime.results import LOW_CONFIDENCE_THRESHOLD, Result
from anytell.runtime.translation.text_pipeline import translate_texts

PROPERTY_SETTINGS = settings(max_examples=150, derandomize=True, deadline=None, database=None)
LANGUAGES = (
    "ar bg bn ca cs da de el en es et fa fi fr he hi hu id it ja ko lt lv nb nl pl pt ro ru sk sl sv th tr uk vi zh"
)
LANGUAGE_PAIRS = st.lists(st.sampled_from(LANGUAGES.split()), min_size=2, max_size=2, unique=True)


def translate(text, transform, source, to, use_markers=False):
    def translate_sentences(sentences):
        return [Result(transform(sentence), to, 0.9) for sentence in sentences]

    return translate_texts([text], translate_sentences, to=to, source=source, use_markers=use_markers)[0]


@pytest.mark.parametrize(
    ("direction", "text", "output", "expected"),
    [
        ("en-de", "It costs 1,000 dollars.", "Es kostet 1,000 Dollar.", "Es kostet 1.000 Dollar."),
        ("de-en", "Er wiegt 1,250 kg.", "He weighs 1,250 kilograms.", "He weighs 1.250 kilograms."),
        ("en-de", "Add 1.5-2.5 cups.", "Nimm 1.5-2.5 Tassen.", "Nimm 1,5-2,5 Tassen."),
        ("de-zh", "Er hat 3 Billionen Dollar.", "他有3十亿美元。", "他有3万亿美元。"),
        ("en-de", "It costs 2 trillion.", "Es kostet 2 Milliarden.", "Es kostet 2 Billionen."),
        ("en-de", "It costs two billion.", "Es kostet zwei Billionen.", "Es kostet 2 Milliarden."),
        ("en-fr", "It costs £5bn.", "Il coûte 5 billions de livres.", "Il coûte 5 milliards de livres."),
        ("en-zh", "Add 2 to 3 billion.", "加2至3亿。", "加20亿至30亿。"),
        ("zh-en", "有3亿5000万人。", "Some 3 billion came.", "Some 350 million came."),
        ("en-de", "It lands at 11 pm.", "Es landet um 11 Uhr.", "Es landet um 23 Uhr."),
        ("en-de", "It lands at 11 p.m.", "Es landet um 11 Uhr.", "Es landet um 23 Uhr."),
        ("en-de", "Open 9-11 pm.", "Offen von 9 bis 11 Uhr.", "Offen von 21 Uhr bis 23 Uhr."),
        ("en-de", "Meet at half past seven.", "Triff um halb sieben.", "Triff um 7:30 Uhr."),
        ("de-en", "Komm um halb acht.", "Come at half past eight.", "Come at 7:30."),
        ("fr-en", "Viens à huit heures moins le quart.", "Come at 8:15.", "Come at 7:45."),
        ("de-en", "Wir wohnen im 3. Stock.", "We live on the 3st floor.", "We live on the 3rd floor."),
        ("fr-en", "Il vit au 22e étage.", "He lives on the 22e floor.", "He lives on the 22nd floor."),
        ("en-de", "On the 3rd floor.", "Im 3rd Stock.", "Im 3. Stock."),
        ("de-en", "Sie gewann den 22. Preis.", "She won the 22 prize.", "She won the 22nd prize."),
        ("en-de", "In the 18th century.", "Im 18 Jahrhundert.", "Im 18. Jahrhundert."),
        ("en-de", "Get Python 3.14 now.", "Hol Python 3,14 jetzt.", "Hol Python 3.14 jetzt."),
        ("en-de", "I see 5 dogs.", "Ich sehe fünf Hunde.", "Ich sehe 5 Hunde."),
    ],
)
def test_wrong_quantity_is_repaired(direction, text, output, expected):
    result = translate(text, lambda _: output, *direction.split("-"))
    assert (result.text, result.confidence) == (expected, 0.9)


@pytest.mark.parametrize(
    ("direction", "text", "output"),
    [
        ("en-fr", "It costs $1,000.50.", "Il coûte 1 000,50 dollars."),
        ("en-zh", "35,000 came.", "3.5万人来了。"),
        ("en-ru", "Add 250 ml for 2 billion.", "Добавь 250 мл за 2 млрд."),
        ("en-es", "It costs 2 billion.", "Cuesta 2.000 millones."),
        ("en-de", "It is 25°C, or 15% more.", "Es sind 25 Grad Celsius, oder 15 Prozent mehr."),
        ("en-de", "It lands at 11 pm.", "Es landet um 11 Uhr abends."),
        ("en-ko", "It lands at 11 pm.", "오후 11시에 착륙합니다."),
        ("en-ru", "It lands at 11 pm.", "Он сядет в 11 часов вечера."),
        ("en-zh", "It lands at 11 pm.", "它晚上11点降落。"),
        ("en-de", "Meet at half past seven.", "Triff um halb acht."),
        ("de-en", "Es beginnt um 20.15 Uhr.", "It starts at 8:15 p.m."),
        ("de-en", "Sie kam am 3. Mai.", "She came on May 3."),
        ("fr-en", "Il dort 3 heures.", "He sleeps 3 hours."),
        ("en-de", "On the 3rd floor.", "Im dritten Stock."),
        ("en-de", "Call 555-1234 on 2024-03-01 for v1.2.3.", "Ruf 555-1234 am 2024-03-01 für v1.2.3 an."),
    ],
)
def test_correct_translation_is_unchanged(direction, text, output):
    result = translate(text, lambda _: output, *direction.split("-"))
    assert (result.text, result.confidence) == (output, 0.9)


def test_lost_unit_is_retried():
    outputs = {"Add 250 ml of milk.": "Gib 250 Milm dazu.", "Add X1 of milk.": "Gib X1 Milch dazu."}
    assert translate("Add 250 ml of milk.", outputs.get, "en", "de").text == "Gib 250 ml Milch dazu."


def test_quantity_that_every_attempt_loses_is_inserted_and_flagged():
    result = translate("It is late. Pay 1,000 now.", lambda _: "Zahle", "en", "de")
    assert "1.000" in result.text
    assert result.confidence < LOW_CONFIDENCE_THRESHOLD


@PROPERTY_SETTINGS
@given(LANGUAGE_PAIRS, st.decimals(0, 10**9, places=3), st.booleans())
def test_number_keeps_its_value_between_any_two_locales(languages, value, use_markers):
    source, to = languages
    text = f"aa {format_decimal(value, locale=source)} kg bb"
    output = translate(text, lambda sentence: sentence.replace("aa", "cc"), source, to, use_markers).text
    assert parse_decimal(re.fullmatch("cc(.*)kgbb", "".join(output.split()))[1], locale=to) == value


@PROPERTY_SETTINGS
@given(LANGUAGE_PAIRS, st.integers(1, 999), st.integers(5, 12))
def test_scaled_number_keeps_its_value_between_any_two_locales(languages, coefficient, exponent):
    (source, to), value = languages, Decimal(coefficient).scaleb(exponent)
    text = f"aa {get_notation(source).format_scaled_number(value)} bb"
    output = translate(text, lambda sentence: sentence.replace("aa", "cc"), source, to).text
    assert [quantity.value for quantity in find_quantities(output, to, is_source=False)] == [value]


@PROPERTY_SETTINGS
@given(st.sampled_from(["de", "fr", "es", "ru", "zh", "ja"]), st.integers(0, 23), st.integers(0, 59), st.booleans())
def test_twelve_hour_time_becomes_the_same_time_of_day(to, hour, minute, use_markers):
    text = f"aa {hour % 12 or 12}:{minute:02} {'pm' if hour >= 12 else 'am'}, bb"
    output = translate(text, lambda sentence: re.sub(" [ap]m", "", sentence), "en", to, use_markers).text
    assert [int(digits) for digits in re.findall(r"\d+", output)] in ([hour, minute], *[[hour]] * (minute == 0))


ATOMS = [
    "1,000",
    "2.5",
    "3",
    "0",
    "12:30",
    "99",
    " pm",
    " billion",
    "rd",
    " ml",
    "$",
    "%",
    "-",
    " to ",
    " ",
    " ",
    "万",
    "点",
]
ATOMS += [
    "half past ",
    "seven",
    " Uhr",
    "halb ",
    "cat",
    ".",
    ",",
    "{n}",
    "<b>",
    "</b>",
    "(",
    ")",
    "[",
    "`",
    "STOP ",
    "«",
]


@PROPERTY_SETTINGS
@given(
    st.lists(st.sampled_from(ATOMS), max_size=14).map("".join), st.permutations(["en", "de", "zh"]), st.integers(0, 99)
)
def test_corrupting_translator_never_leaks_marker_or_loses_placeholder(text, languages, seed):
    def corrupt(sentence):
        rng = random.Random(f"{seed}{sentence}")
        tokens = [token for token in re.findall(r"\w+|.", sentence) for _ in range(rng.choice([0, 1, 1, 1, 1, 2]))]
        return "".join(rng.sample(tokens, len(tokens)) if seed % 3 == 0 else tokens)

    output = translate(text, corrupt, *languages[:2], use_markers=seed % 2 == 0).text
    assert not re.search("[①-➓]", output)
    assert [output.count(span) for span in ("{n}", "<b>", "</b>")] == [
        text.count(span) for span in ("{n}", "<b>", "</b>")
    ]
