"""Normalization of Unicode, whitespace, capitalization and punctuation."""

import re
import unicodedata

from anytell.inputs.languages import is_unspaced_language

_CJK = "\u2e80-\u303f\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef"
_SPACE_IN_CJK = re.compile(
    f"(?<=[{_CJK}]) +(?=[{_CJK}])|(?<=[\u3000-\u303f\uff00-\uff20]) +| +(?=[\u3000-\u303f\uff00-\uff20])"
)
_ASCII_PUNCTUATION_AFTER_CJK = re.compile(f"(?<=[{_CJK}])[,.?!;:](?![\\w.])|(?<=[{_CJK}]),(?=[{_CJK}])")
_TO_FULLWIDTH = str.maketrans(",.?!;:", "，。？！；：")
_TO_ASCII = str.maketrans("。？！", ".?!")
_PERIOD_BY_LANGUAGE = {"hi": "।", "ne": "।", "bn": "।", "th": "", "hy": "։", "ur": "۔", "my": "။"}
_SENTENCE_TERMINATORS = ".?!。？！।։۔။؟"
_INVISIBLE_BREAK = re.compile(  # soft hyphens, word joiners and zero-width spaces inside a word
    r"(?<=[^\W\d_])(?:[\xad\u2060\ufeff]|(?<=[\0-\u052f])\u200b|&shy;|&#173;|&#x0*[aA][dD];|<wbr ?/?>)++(?=[^\W\d_])"
)


def remove_invisible_breaks(text: str) -> str:
    return _INVISIBLE_BREAK.sub("", text) if not text.isascii() or "&" in text or "<" in text else text


def normalize_source(text: str) -> str:
    """Return source text in Unicode NFC and without invisible breaks inside words, as models are trained on it."""
    return remove_invisible_breaks(unicodedata.normalize("NFC", text))


def normalize_text(text: str, lang: str) -> str:
    """Apply Unicode NFC, collapse whitespace, and normalize punctuation and its spacing for `lang`."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if is_unspaced_language(lang):
        text = _ASCII_PUNCTUATION_AFTER_CJK.sub(lambda match: match[0].translate(_TO_FULLWIDTH), text)
        return _SPACE_IN_CJK.sub("", text)
    return re.sub(r" (?=[,.](?: |$))", "", text)


def _localize_terminator(terminator: str, lang: str) -> str:
    """Return the form of an ASCII sentence terminator in `lang`."""
    if is_unspaced_language(lang):
        return terminator.translate(_TO_FULLWIDTH)
    if terminator == ".":
        return _PERIOD_BY_LANGUAGE.get(lang, terminator)
    return f" {terminator}" if lang == "fr" else terminator


def format_sentence(text: str, lang: str) -> str:
    """Normalize `text`, capitalize its first letter, and append a period if it has no sentence terminator."""
    text = normalize_text(text.lower() if text.isupper() else text, lang).rstrip(",;，、 ")
    sentence = text[:1].upper() + text[1:]
    if text and text.rstrip("\"”'“»")[-1:] not in _SENTENCE_TERMINATORS:
        sentence += _localize_terminator(".", lang)
    return sentence


def match_final_punctuation(text: str, source: str, lang: str) -> str:
    """Add or remove the sentence terminator of the translation `text`, so that it matches that of `source`."""
    last_character = source[-1:].translate(_TO_ASCII)
    if last_character and last_character in ".?!" and text[-1:].isalnum():
        return text + _localize_terminator(last_character, lang)
    if last_character.isalnum() and text.endswith((".", "。")) and not text.endswith(".."):
        return text[:-1]
    return text
