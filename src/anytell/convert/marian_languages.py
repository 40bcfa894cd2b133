"""The languages of a Marian checkpoint, from its language codes, language groups and target tags."""

import re
from collections import defaultdict
from typing import Any

from anytell.errors import ModelError
from anytell.inputs.languages import get_known_languages, get_script, normalize_language

# ISO 639-5 groups and OPUS-MT's own, in lowercase. Each lists its subgroups and its languages with two-letter codes.
LANGUAGE_GROUPS = {
    "aav": "mkh",
    "afa": "sem cus ha",
    "alv": "bnt ee ff ig sg wo yo",
    "bat": "lt lv",
    "bnt": "lg ln ny rn rw sn sw ts xh zu",
    "cau": "ccs ab ce",
    "ccs": "ka",
    "cel": "br cy ga gd gv kw",
    "celtic": "cel",
    "cus": "so",
    "dra": "kn ml ta te",
    "euq": "eu",
    "fiu": "et fi hu se",
    "gem": "gmq gmw",
    "gmq": "da fo is nb nn sv",
    "gmw": "af de en fy lb nl yi",
    "grk": "el",
    "hbs": "bs hr sr",
    "iir": "inc ira",
    "inc": "as bn gu hi mr ne or pa sd si ur",
    "ine": "bat cel gem grk iir itc sla hy sq",
    "ira": "fa ku os ps tg",
    "itc": "roa la",
    "mkh": "km vi",
    "nic": "alv",
    "north_eu": "gmq de fy nl af",
    "norway": "nb nn",
    "roa": "ca co es fr gl it oc pt rm ro",
    "romance": "itc",
    "scandinavia": "gmq",
    "sem": "am ar he mt ti",
    "sla": "zle zls zlw",
    "trk": "az ba cv kk ky tk tr tt ug uz",
    "tut": "trk mn",
    "urj": "fiu",
    "zle": "be ru uk",
    "zls": "hbs bg mk sl",
    "zlw": "cs pl sk",
}


def expand_language_code(code: str) -> list[str]:
    """Return the languages of a code such as `de`, `de+nl`, `zle` (East Slavic) or `mul` (multiple)."""
    languages: list[str] = []
    for part in code.lower().split("+"):
        if part == "mul":
            languages += get_known_languages()
        elif group := LANGUAGE_GROUPS.get(part) or LANGUAGE_GROUPS.get(normalize_language(part)):
            languages += expand_language_code(group.replace(" ", "+"))
        elif (lang := normalize_language(part)) == "zh":  # OPUS mixes both scripts
            languages += [lang, "zh-Hant"]
        else:
            languages.append(lang)
    return list(dict.fromkeys(languages))


def parse_target_tags(tags: list[str]) -> dict[str, str]:
    """Return the tag of each target language, and of each variant under a code such as `pt-BR` or `kk-Latn`.

    A language's code selects its tag without a subtag, or else the one in its usual script, or else the first.
    """
    tags_by_language = defaultdict(list)
    for tag in tags:
        tags_by_language[normalize_language(tag.strip("<>"))].append(tag)
    prompts = {}
    for lang, language_tags in tags_by_language.items():
        subtags = {tag: tag.strip("<>").partition("_")[2] for tag in language_tags}
        ranks = {tag: (bool(subtag), subtag != get_script(lang)) for tag, subtag in subtags.items()}
        if lang == "zh":  # a bare >>cmn<< mixes both scripts
            ranks = {tag: (subtag != "Hans", bool(subtag)) for tag, subtag in subtags.items()}
        prompts[lang] = min(language_tags, key=ranks.__getitem__)
        for tag, subtag in subtags.items():
            prompts.setdefault(f"{lang}-{subtag}" if subtag and lang != "zh-Hant" else lang, tag)
            if tag not in prompts.values():  # two codes of one macrolanguage, such as >>ara<< and >>arb<<
                prompts[tag.strip("<>").replace("_", "-")] = tag
    return prompts


def parse_marian_directions(
    tokenizer_config: dict[str, Any], tags: list[str], model_name: str
) -> tuple[list[str], dict[str, str]]:
    """Return the source languages, and each target language's prompt: a tag such as >>deu<< if there are several."""
    source, target = tokenizer_config.get("source_lang"), tokenizer_config.get("target_lang")
    if match := re.search(r"-([a-z]{2,3})-([a-z]{2,3})$", model_name):
        source, target = source or match[1], target or match[2]
    if not source or not (tags or target):
        raise ModelError(
            f"{model_name} has source_lang={source!r} and target_lang={target!r}; "
            "set both to language codes in tokenizer_config.json"
        )
    return expand_language_code(source), parse_target_tags(tags) or {normalize_language(str(target)): ""}
