"""Synthetic training data: machine-translated sentence pairs and captions."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import anytell
from anytell.errors import UsageError
from anytell.inputs.files import write_atomic
from anytell.inputs.text.normalization import format_sentence
from anytell.runtime.caching.cache import compute_digest, get_cache_directory, get_or_build_directory
from anytell.runtime.model import Model
from anytell.runtime.results import Result
from anytell.training.progress import track_progress
from anytell.training.seq2seq.model import Example

MIN_CAPTIONS_PER_LANGUAGE = 2
TRANSLATION_CHUNK_SIZE = 2048


def translate_with_cascade(
    models: Sequence[Model], texts: Sequence[str], source_language: str, target_language: str, beams: int
) -> list[str]:
    """Translate `texts` with `models[0]`. Each later model retranslates its predecessor's least confident 25%."""
    translations: list[str] = []
    stage = f"translating {source_language} to {target_language}"
    for start in track_progress(stage, "chunk", range(0, len(texts), TRANSLATION_CHUNK_SIZE)):
        chunk = texts[start : start + TRANSLATION_CHUNK_SIZE]
        pending_indices = list(range(len(chunk)))
        results: dict[int, Result] = {}
        for model in models:
            pending_texts = [chunk[index] for index in pending_indices]
            model_results = model.translate(pending_texts, target_language, source=source_language, beams=beams)
            results.update(zip(pending_indices, model_results, strict=True))
            pending_indices.sort(key=lambda index: results[index].confidence)
            pending_indices = pending_indices[: len(pending_indices) // 4]
        translations += [results[index].text for index in range(len(chunk))]
    return translations


def translate_with_cache(
    models: Sequence[Model], texts: Sequence[str], source_language: str, target_language: str, beams: int
) -> list[str]:
    """Return `translate_with_cascade(...)`, cached on disk so that a resumed run gets identical data."""

    def write_cache_entry(directory: Path) -> None:
        translations = translate_with_cascade(models, texts, source_language, target_language, beams)
        (directory / "texts.json").write_text(json.dumps(translations))

    model_keys = [(model.name, model.fingerprint) for model in models]
    cache_key = compute_digest(model_keys, source_language, target_language, beams, list(texts))
    cache_directory = get_cache_directory() / "translations"
    cache_directory.mkdir(parents=True, exist_ok=True)
    cache_directory.chmod(0o700)  # the translations reveal the user's text; release 0.4.0 left it readable
    entry_directory = get_or_build_directory(cache_directory / cache_key, write_cache_entry)
    return json.loads((entry_directory / "texts.json").read_bytes())


def write_translations(
    path: Path, models: Sequence[Model], texts: Sequence[str], source_language: str, target_language: str, beams: int
) -> Path:
    """Write a CSV file of (text, translation) rows unless `path` exists, and return `path`. `models` take turns."""
    if not path.exists():
        translations = list(texts)
        for offset, model in enumerate(models):
            rows = slice(offset, None, len(models))
            translations[rows] = translate_with_cascade([model], texts[rows], source_language, target_language, beams)
        buffer = io.StringIO()
        writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
        writer.writerow([source_language, target_language])
        writer.writerows(zip(texts, translations, strict=True))
        write_atomic(path, buffer.getvalue().encode(), overwrite=True)
    return path


def add_translated_captions(
    examples: Sequence[Example], languages: Sequence[str], translators: Sequence[str]
) -> list[Example]:
    """Return the `examples` in `languages`, followed by translations of English ones where captions are missing.

    A source with no caption in a language gets all its English captions translated, and one with too few gets enough
    to reach MIN_CAPTIONS_PER_LANGUAGE. A translation keeps the source and the style of its English example.
    """
    models = [anytell.load(name) for name in translators]
    examples_by_source = defaultdict(list)
    for example in examples:
        examples_by_source[example.source].append(example)
    augmented_examples = [example for example in examples if example.lang in languages]
    for lang in languages:
        if lang == "en":
            continue
        english_examples = []
        for group in examples_by_source.values():
            caption_count = sum(example.lang == lang for example in group)
            if caption_count < MIN_CAPTIONS_PER_LANGUAGE:
                limit = MIN_CAPTIONS_PER_LANGUAGE - caption_count if caption_count else None
                english_examples += [example for example in group if example.lang == "en"][:limit]
        if not english_examples:
            continue
        supporting_models = [model for model in models if lang in model.translation_languages]
        if not supporting_models:
            raise UsageError(f"no model in translators={','.join(translators)} supports target language {lang}")
        english_texts = [example.target for example in english_examples]
        translations = translate_with_cache(supporting_models, english_texts, "en", lang, beams=2)
        augmented_examples += [
            Example(example.source, format_sentence(text, lang), lang + example.target_tag.removeprefix("en"))
            for example, text in zip(english_examples, translations, strict=True)
        ]
    return augmented_examples
