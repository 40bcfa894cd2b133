"""`Model`, the public API. It dispatches each task to the first component that supports it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from anytell.errors import UsageError
from anytell.inputs.languages import resolve_language
from anytell.inputs.media import DEFAULT_FRAME_COUNT, ImageProcessorConfig, MediaSource
from anytell.runtime.attribution import Explanation, explain_captions
from anytell.runtime.caching.cache import compute_digest
from anytell.runtime.captioner import Captioner
from anytell.runtime.captioning.lexicon import Lexicon
from anytell.runtime.captioning.lexicon_captioner import LexiconCaptioner
from anytell.runtime.captioning.router import convert_embeddings, select_captioner, translate_captions
from anytell.runtime.captioning.siglip import (
    SIGLIP_EMBEDDING_SIZE,
    SiglipImageEncoder,
    SiglipTextEncoder,
    translate_queries,
)
from anytell.runtime.captioning.user_lexicon import LexiconSource, read_lexicon_entries
from anytell.runtime.classifier import Classifier
from anytell.runtime.execution.backend import Backend
from anytell.runtime.execution.engine import Engine
from anytell.runtime.execution.engine_registry import create_engine
from anytell.runtime.execution.locks import ForkSafeLock
from anytell.runtime.file_pipeline import Match, caption_files, collect_results, map_sources, search_directory
from anytell.runtime.image_encoder import ImageEncoder, ImageFeatures
from anytell.runtime.language_model import LanguageModelScorer
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.results import Label, Result
from anytell.runtime.text_encoder import TextEncoder
from anytell.runtime.translation.registry import RegistryEngine
from anytell.runtime.translation.router import Direction, Router
from anytell.runtime.translation.translator import Translator
from anytell.runtime.translation.translator_pool import TranslatorPool
from anytell.runtime.validation import (
    list_media_sources,
    resolve_glossary,
    validate_count,
    validate_language_type,
    validate_search_options,
    validate_text,
    validate_text_items,
    validate_texts,
)
from anytell.runtime.vision_language.generator import VisionLanguageGenerator


class Model:
    """The model returned by `anytell.load`. It is thread-safe, and is pickled as the arguments of `load`.

    The generation methods accept the fields of `SearchOptions` as keyword arguments, for example `beams=1`.
    """

    def __init__(
        self,
        name: str,
        components: Sequence[ModelComponent],
        backend: Backend,
        *,
        threads: int,
        reload: Callable[[], Model],
        translator_pool: TranslatorPool | None = None,
        load_default_generator: Callable[[], VisionLanguageGenerator] | None = None,
    ) -> None:
        self.name, self.parts, self.threads, self._reload = name, components, threads, reload
        self._engines = [create_engine(component, backend) for component in components]
        translators = [engine for engine in self._engines if isinstance(engine, Translator | RegistryEngine)]
        self.router = Router(translators, translator_pool)
        self._load_default_generator, self._generator_lock = load_default_generator, ForkSafeLock()

    def __reduce__(self) -> tuple[Callable[[], Model], tuple[()]]:
        return self._reload, ()

    def __repr__(self) -> str:
        return f"<anytell.Model {self.name}>"

    def _get_engines[E: Engine](self, engine_class: type[E]) -> list[E]:
        return [engine for engine in self._engines if isinstance(engine, engine_class)]

    def _require_engines[E: Engine](self, engine_class: type[E], task: str) -> list[E]:
        """Return the engines of `engine_class`, raising a UsageError that names `task` if there are none."""
        if not (engines := self._get_engines(engine_class)):
            raise UsageError(f"model {self.name} cannot {task}; `--model {self.name} --model default` loads both")
        return engines

    def _get_captioners(self) -> list[Captioner | LexiconCaptioner]:
        return [engine for engine in self._engines if isinstance(engine, Captioner | LexiconCaptioner)]

    @property
    def caption_languages(self) -> tuple[str, ...]:
        languages = [lang for engine in self._get_captioners() for lang in engine.languages]
        if self._get_engines(LexiconCaptioner):
            languages += self.translation_languages
        return tuple(dict.fromkeys(languages))

    @property
    def translated_caption_languages(self) -> tuple[str, ...]:
        """The languages of `caption_languages` whose captions are translated from English."""
        direct_languages: set[str] = set()
        for captioner in self._get_captioners():
            direct_languages.update(captioner.languages)
            if isinstance(captioner, LexiconCaptioner):
                return tuple(lang for lang in self.translation_languages if lang not in direct_languages)
        return ()

    @property
    def translation_languages(self) -> tuple[str, ...]:
        return self.router.target_languages

    @property
    def source_languages(self) -> tuple[str, ...]:
        return self.router.source_languages

    def list_directions(self, source: str | None = None, to: str | None = None) -> list[Direction]:
        """Return the translation directions that work, with their models and download sizes. Nothing is downloaded."""
        source = source and resolve_language(source, self.source_languages)
        return self.router.list_directions(source, to and resolve_language(to, self.translation_languages))

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the trained classifier; empty if the model has none."""
        return next((engine.labels for engine in self._get_engines(Classifier)), ())

    @property
    def label_languages(self) -> tuple[str, ...]:
        """The training languages of the classifier; empty if they are unknown."""
        return next((tuple(engine.config.source_languages) for engine in self._get_engines(Classifier)), ())

    @property
    def classifies_pairs(self) -> bool:
        return next((engine.texts_per_item == 2 for engine in self._get_engines(Classifier)), False)

    @property
    def language_models(self) -> list[LanguageModelScorer]:
        """The causal language models, which score text."""
        return [engine for engine in self._get_engines(LanguageModelScorer) if engine.config.is_causal]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the paths, sizes and modification times of the model's files, for use in cache keys."""
        paths = [path for component in self.parts for path in sorted(component.directory.iterdir()) if path.is_file()]
        return compute_digest(
            [(str(path), (file_stat := path.stat()).st_size, file_stat.st_mtime_ns) for path in paths]
        )

    def _select_image_encoder(self, vision: str | None) -> ImageEncoder:
        """Return the image encoder named `vision`. By default, it is the first that a component is or depends on."""
        encoders = self._require_engines(ImageEncoder, "encode images")
        encoder_by_name = {encoder.config.name: encoder for encoder in reversed(encoders)}
        if vision is not None and vision not in encoder_by_name:
            raise UsageError(
                f"model {self.name} has no image tower {vision!r}; vision must be one of {', '.join(encoder_by_name)}"
            )
        preceding_engines = self._engines[: self._engines.index(encoders[0])]
        dependencies = (engine.config.vision for engine in self._get_captioners() if engine in preceding_engines)
        return encoder_by_name.get(vision or next(filter(None, dependencies), ""), encoders[0])

    def _select_query_encoder(self, vision: str | None) -> SiglipTextEncoder | None:
        """Return the text encoder of the image encoder's own space, or None if that is the shared space."""
        if not (query_encoders := self._get_engines(SiglipTextEncoder)):
            return None
        name = self._select_image_encoder(vision).config.name
        return next((encoder for encoder in query_encoders if encoder.config.vision == name), None)

    def get_image_processor_config(self, vision: str | None = None) -> ImageProcessorConfig:
        """Return the resize and crop settings of the image tower."""
        return ImageProcessorConfig(**self._select_image_encoder(vision).config.image_processor)

    def encode_images(self, media: Sequence[np.ndarray], *, vision: str | None = None) -> list[ImageFeatures]:
        """Run the image tower on arrays from `read_media`. The features are independent of the caption language."""
        return self._select_image_encoder(vision).encode_images(media)

    def look(
        self,
        images: MediaSource | Iterable[MediaSource],
        *,
        vision: str | None = None,
        frames: int = DEFAULT_FRAME_COUNT,
    ) -> list[ImageFeatures]:
        """Decode and encode images or videos, and return the features that `describe` and `explain` take."""
        outcomes = map_sources(
            lambda media: self.encode_images([item.frames for item in media], vision=vision),
            list_media_sources(images),
            self.get_image_processor_config(vision),
            frames,
            self.threads,
        )
        return collect_results(outcomes, "images")

    def sights(self, vectors: np.ndarray, *, vision: str | None = None) -> list[ImageFeatures]:
        """Convert embeddings from `embed` or CLIP to the features that `describe` takes. No tower is loaded."""
        if vision:
            self._select_image_encoder(vision)  # validates the name
        if not self._get_captioners():
            self._require_engines(Captioner, "caption")
        return convert_embeddings(vectors, self._get_engines(SiglipImageEncoder), self._get_engines(Captioner))

    def describe(
        self, sights: Sequence[ImageFeatures], to: str = "en", *, lexicon: LexiconSource | None = None, **search: Any
    ) -> list[Result]:
        """Return one caption in the language `to` for each output of `Model.look` or `Model.sights`.

        `lexicon` adds the user's nouns: a file, a list of names, or a mapping from names to descriptions.
        """
        return self.describe_in_languages(sights, [to], lexicon=lexicon, **search)[0]

    def describe_in_languages(
        self,
        sights: Sequence[ImageFeatures],
        languages: Sequence[str],
        *,
        lexicon: LexiconSource | None = None,
        **search: Any,
    ) -> list[list[Result]]:
        """Return the result of `describe` for each of `languages`. Translated captions share one English search."""
        validate_search_options(search)
        captioners: Sequence[Captioner | LexiconCaptioner] = self._get_captioners()
        if lexicon is not None:
            captioners = self._require_engines(LexiconCaptioner, "use a lexicon")
        captioners = captioners or self._require_engines(Captioner, "caption")

        @cache
        def generate_english_captions(captioner: LexiconCaptioner) -> list[Result]:
            options = captioner.resolve_search_options(search)
            return captioner.generate_captions(sights, options, self._extend_lexicon(captioner, lexicon))

        def generate_captions(to: str) -> list[Result]:
            validate_language_type(to, "to")
            lang = resolve_language(to, self.caption_languages)
            captioner = select_captioner(captioners, sights, lang, self.translation_languages)
            if isinstance(captioner, Captioner):
                results = captioner.generate_captions(sights, lang, captioner.resolve_search_options(search))
            else:
                results = translate_captions(generate_english_captions(captioner), lang, self.translate)
            return [replace(result, model=captioner.component.model_name) for result in results]

        return list(map(generate_captions, languages))

    def _extend_lexicon(self, captioner: LexiconCaptioner, lexicon: LexiconSource | None) -> Lexicon | None:
        if lexicon is None:
            return None
        embed_texts = partial(self.embed, vision=captioner.config.vision)
        return captioner.extend_lexicon(read_lexicon_entries(lexicon), embed_texts)

    @property
    def supports_tags(self) -> bool:
        return bool(self._get_engines(LexiconCaptioner))

    def generate_tags(
        self, sights: Sequence[ImageFeatures], *, lexicon: LexiconSource | None = None, **options: Any
    ) -> list[Result]:
        """Return comma-separated English tags for each output of `Model.look`. `options` are search options."""
        validate_search_options(options)
        if not self.supports_tags:
            raise UsageError(f"model {self.name} has no lexicon, which style 'tags' requires; use the model default")
        captioner = select_captioner(self._get_engines(LexiconCaptioner), sights, "en", ())
        search_options = captioner.resolve_search_options(options)
        results = captioner.generate_tags(sights, search_options, self._extend_lexicon(captioner, lexicon))
        return [replace(result, model=captioner.component.model_name) for result in results]

    @property
    def captions_by_prompt(self) -> bool:
        """Whether a vision-language model precedes all captioners, and so writes the short captions."""
        kinds = (
            component.kind
            for component in self.parts
            if component.kind in ("captioner", "lexicon_captioner", "vision_language")
        )
        return next(kinds, None) == "vision_language"

    def get_vision_language_generator(self) -> VisionLanguageGenerator:
        """Return the first vision-language model, or else the default one, which is fetched on first use."""
        with self._generator_lock:
            if not self._get_engines(VisionLanguageGenerator) and self._load_default_generator:
                self._engines.append(self._load_default_generator())
        return self._require_engines(VisionLanguageGenerator, "write long descriptions")[0]

    def caption(
        self,
        images: MediaSource | Iterable[MediaSource],
        to: str | None = None,
        *,
        style: str | None = None,
        question: str | None = None,
        vision: str | None = None,
        frames: int = DEFAULT_FRAME_COUNT,
        **search: Any,
    ) -> list[Result]:
        """Return one caption for each path, URL, bytes object, binary file, PIL image, array or list of frames.

        `style` is "short" (the default), "long", "tags" or "ocr"; `question` requests an answer instead. Without `to`,
        the result is English, except that "ocr" leaves the text in its own language.
        """
        if to is not None:
            validate_language_type(to, "to")
        if style is not None:
            validate_text(style, "style")
        options: dict[str, Any] = {"style": style, "question": question, "vision": vision, "frames": frames}
        outcomes = caption_files(self, list_media_sources(images), None if to is None else [to], **options, **search)
        return [result for (result,) in collect_results(outcomes, "images")]

    def explain(self, sights: Sequence[ImageFeatures], captions: Sequence[str], lang: str = "en") -> list[Explanation]:
        """Return how much each image reduces the loss of each word of its caption, and an overall `fit` score."""
        captioners = self._require_engines(Captioner, "explain")  # they can spell any word, unlike a LexiconCaptioner
        lang = resolve_language(lang, dict.fromkeys(code for engine in captioners for code in engine.languages))
        captioner = select_captioner(captioners, sights, lang, ())
        return explain_captions(
            captioner, sights, validate_texts(captions, "captions"), lang, self._get_engines(TextEncoder)
        )

    def translate(
        self,
        texts: str | Iterable[str],
        to: str,
        *,
        source: str | None = None,
        glossary: Mapping[str, str] | str | os.PathLike[str] | None = None,
        alternatives: int = 0,
        **search: Any,
    ) -> list[Result]:
        """Return one translation per text. A text may have any length and any number of lines.

        `glossary` maps terms to their translations, or is the path of a glossary file.
        """
        text_list = validate_texts(texts)
        validate_language_type(to, "to")
        validate_language_type("auto" if source is None else source, "source")
        validate_count(alternatives, "alternatives", 0)
        validate_search_options(search)
        if not self.translation_languages:
            self._require_engines(Translator, "translate")
        lang = resolve_language(to, self.translation_languages)
        if source is None or source == "auto":
            source = None
        else:
            source = resolve_language(source, dict.fromkeys([*self.source_languages, lang]))
        glossary = resolve_glossary(glossary, source, lang)
        return self.router.translate_texts(
            text_list, source, lang, glossary=glossary, alternatives=alternatives, search=search
        )

    def embed(
        self,
        texts: str | Iterable[str] | None = None,
        images: MediaSource | Iterable[MediaSource] | None = None,
        *,
        vision: str | None = None,
    ) -> np.ndarray:
        """Return L2-normalized embeddings [items, dim] in the image tower's space: of `texts`, then of `images`."""
        embeddings: list[np.ndarray] = []
        if texts is not None and (text_list := validate_texts(texts)):
            encoder = self._select_query_encoder(vision) or self._require_engines(TextEncoder, "embed text")[0]
            if isinstance(encoder, SiglipTextEncoder) and "en" in self.translation_languages:
                text_list = translate_queries(text_list, self.source_languages, self.translate)
            embeddings += list(encoder.embed(text_list))
        if images is not None:
            embeddings += [features.vector for features in self.look(images, vision=vision)]
        if not embeddings:
            return np.zeros((0, SIGLIP_EMBEDDING_SIZE if self._select_query_encoder(vision) else 512), np.float32)
        return np.stack(embeddings)

    def search(
        self,
        query: str | np.ndarray,
        directory: str | os.PathLike[str],
        top: int = 5,
        *,
        vision: str | None = None,
        **options: Any,
    ) -> list[Match]:
        """Return the `top` images and videos under `directory` that are most similar to `query`, best first.

        `query` is a text or an embedding from `embed`. Image embeddings are cached, so a later search reads only new
        and modified files. `options` are `frames`, `on_error` and `on_file`; see `file_pipeline.search_directory`.
        """
        if isinstance(query, str):
            if not query.strip():
                raise UsageError("query is empty; expected a text or an embedding")
            query = self.embed([query], vision=vision)[0]
        elif vision is None and self._select_query_encoder(None) and np.shape(query) != (SIGLIP_EMBEDDING_SIZE,):
            encoders = [x for x in self._get_engines(ImageEncoder) if not isinstance(x, SiglipImageEncoder)]
            vision = encoders[0].config.name if encoders else None  # an embedding in the shared space
        return search_directory(self, np.asarray(query), os.fspath(directory), top, vision=vision, **options)

    def classify(
        self,
        labels: Iterable[str] | None = None,
        *,
        texts: str | Iterable[str | Sequence[str]] | None = None,
        images: MediaSource | Iterable[MediaSource] | None = None,
        vision: str | None = None,
    ) -> list[Label]:
        """Classify `texts`, then `images`, zero-shot: return the most similar of `labels` for each.

        If `labels` is None, the model's trained classifier is applied to each text or pair of texts.
        """
        if texts is None and images is None:
            raise UsageError("classify requires texts= or images=, but both are None; the first argument is the labels")
        if labels is None:
            return self._run_trained_classifier(texts, images)
        unique_labels = list(dict.fromkeys(validate_texts(labels, "labels")))
        if len(unique_labels) < 2:
            raise UsageError(f"labels must contain at least two different labels, got {len(unique_labels)}")
        if self.labels and not self._get_engines(TextEncoder):
            raise UsageError(f"model {self.name} has fixed labels ({', '.join(self.labels[:20])}); omit labels")
        text_list = None if texts is None else [text for (text,) in validate_text_items(texts, 1)]
        predictions = []
        if text_list:
            encoder = self._require_engines(TextEncoder, "classify")[0]
            predictions += encoder.classify(encoder.embed(text_list), unique_labels)
        if images is not None and len(embeddings := self.embed(images=images, vision=vision)):
            image_classifier = self._select_query_encoder(vision) or self._require_engines(TextEncoder, "classify")[0]
            predictions += image_classifier.classify(embeddings, unique_labels)
        return predictions

    def _run_trained_classifier(self, texts: str | Iterable[str | Sequence[str]] | None, images: object) -> list[Label]:
        if not self.labels:
            raise UsageError(f"model {self.name} has no trained classifier; pass labels, or run `anytell train nli`")
        if texts is None or images is not None:
            raise UsageError("a trained classifier accepts only texts; pass labels to classify images")
        classifier = self._get_engines(Classifier)[0]
        later_engines = self._engines[self._engines.index(classifier) :]
        embed_texts = next((engine.embed for engine in later_engines if isinstance(engine, TextEncoder)), None)
        embed_texts = embed_texts or (lambda texts: self._require_engines(TextEncoder, "embed text")[0].embed(texts))
        items = validate_text_items(texts, classifier.texts_per_item)
        return classifier.classify_items(items, embed_texts) if items else []
