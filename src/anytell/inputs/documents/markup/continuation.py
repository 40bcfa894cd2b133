"""Detection of a sentence that continues in the next line or subtitle cue."""

import re

from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind, ends_sentence

# Articles, determiners, prepositions and conjunctions of en, de, fr, es, it, pt and nl that rarely end a sentence.
_LINKING_WORDS = frozenset(
    """
    a an the my your our their of to from with and or but der die den dem des ein eine einen einem einer eines mein
    meine meinen meinem dein deine deinen kein keine keinen im am vom zum zur beim ins für von und oder dass le la les
    un une du au aux mon ma mes ton ta de à avec chez et que el los las una del al con y il lo gli uno di della nel e
    o os as um uma do da com het een van en
    """.split()
)
# Words that are capitalized only at the start of a sentence, in the same languages.
_SENTENCE_OPENERS = _LINKING_WORDS | frozenset(
    """
    he she it we they you this that there here what who where when why how yes no not oh well so now then please let
    is are was were can could will would did don come go get look thank thanks okay hey hello if in on ich du er es
    wir ihr das wer wo wann warum wie ja nein doch aber wenn da dann jetzt hier ist sind hast bitte danke je j tu elle
    nous vous ils elles ce c qui quoi où oui non mais si merci yo tú él ella qué quién sí pero io lui lei noi che chi
    sì eu ele ela você sim não ik hij wij dat wat nee
    """.split()
)
_TRAILING_ELLIPSIS = re.compile(r"\s?(?:\.\.\.|…{1,2})$")
_LEADING_ELLIPSIS = re.compile(r"(?:\.\.\.|…{1,2})\s?")
# Scripts that have no letter case, and whose subtitles end a sentence with punctuation.
_CASELESS_LETTER = re.compile(r"[\u0590-\u0dff\u10a0-\u10ff\uac00-\ud7af]")


def continues_line(text: str, next_text: str) -> bool:
    """Return whether `next_text` starts in lowercase within a sentence, or follows an article or a preposition."""
    if not text.strip() or not next_text or ends_sentence(text):
        return False
    return next_text[0].islower() or text.rsplit(maxsplit=1)[-1] in _LINKING_WORDS


def continues_sentence(text: str, next_text: str) -> bool:
    """Return whether the cue `next_text` continues `text`, even if it starts with a capitalized noun or a name."""
    words, next_word = text.split(), re.search(r"\w+", next_text)
    if not words or not next_word or ends_sentence(text) or not (text[-1].isalnum() or text[-1] in ",，、،."):
        return False
    if text[-1] in ",，、،." or words[-1] in _LINKING_WORDS or _CASELESS_LETTER.match(next_text):
        return True
    is_title = not any(word.islower() for word in words)
    return not is_title and next_word[0][0].isupper() and next_word[0].lower() not in _SENTENCE_OPENERS


def split_ellipses(token: MarkupToken, next_token: MarkupToken) -> tuple[str, str] | None:
    """Return the trailing ellipsis of `token` and the leading one of `next_token`, if they mark a continuation."""
    if token.kind is not TokenKind.TEXT or next_token.kind is not TokenKind.TEXT:
        return None
    trailing, leading = _TRAILING_ELLIPSIS.search(token.raw[-5:]), _LEADING_ELLIPSIS.match(next_token.raw)
    if (trailing and (leading or next_token.text[:1].islower())) or (leading and not ends_sentence(token.text)):
        return trailing[0] if trailing else "", leading[0] if leading else ""
    return None
