"""Translator selection: the best available model for a direction, or two with English as the pivot."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from anytell.errors import ModelError, UnreachableSourceError, UsageError
from anytell.runtime.results import Result
from anytell.runtime.translation.registry import RegistryEngine, RegistryEntry
from anytell.runtime.translation.translator import Translator
from anytell.runtime.translation.translator_pool import TranslatorPool

logger = logging.getLogger(__name__)

PIVOT_LANGUAGE = "en"


class RouteStep(NamedTuple):
    source: str
    target: str
    model: Translator | RegistryEntry
    tier: int  # lower is preferred; each family of the registry is a tier, and so is each run of other translators

    @property
    def model_name(self) -> str:
        return self.model.name if isinstance(self.model, RegistryEntry) else self.model.component.model_name


type Route = tuple[RouteStep, ...]
type EntryPredicate = Callable[[RegistryEntry], bool]


@dataclass(frozen=True)
class Direction:
    """How a model would translate from `source` to `target`."""

    source: str
    target: str
    models: tuple[str, ...]  # two for a pivot through English
    download_size: int  # the approximate bytes that the first use downloads; 0 if the models are cached
    scores: Mapping[str, float]  # published for a single model, on FLORES devtest

    @property
    def is_cached(self) -> bool:
        return not self.download_size


def format_route(route: Route) -> str:
    return " + ".join(step.model_name for step in route)


class Router:
    def __init__(self, engines: Sequence[Translator | RegistryEngine], pool: TranslatorPool | None = None) -> None:
        """`engines` are in order of precedence. Without a `pool`, the registry is not used."""
        self.engines, self.pool = engines, pool
        self._reported_fallbacks: set[tuple[str, str]] = set()

    @cached_property
    def _steps_by_direction(self) -> dict[tuple[str, str], list[RouteStep]]:
        steps_by_direction, tier = defaultdict(list), 0

        def add_steps(model: Translator | RegistryEntry, target_languages: Sequence[str]) -> None:
            for target in target_languages:
                for source in model.source_languages:
                    steps_by_direction[source, target].append(RouteStep(source, target, model, tier))

        for engine in self.engines:
            if isinstance(engine, Translator):
                add_steps(engine, engine.languages)
            elif self.pool:
                for family in engine.config.families:
                    tier += 1
                    for entry in engine.list_entries(family):
                        add_steps(entry, entry.target_languages)
                tier += 1
        return dict(steps_by_direction)

    @cached_property
    def target_languages(self) -> tuple[str, ...]:
        """The target languages of all models, including those that are unavailable; see `list_directions`."""
        return tuple(dict.fromkeys(target for _, target in self._steps_by_direction))

    @cached_property
    def source_languages(self) -> tuple[str, ...]:
        return tuple(sorted({source for source, _ in self._steps_by_direction}))

    def _find_step(self, source: str, to: str, is_usable: EntryPredicate) -> RouteStep | None:
        steps = self._steps_by_direction.get((source, to), ())
        return next((step for step in steps if isinstance(step.model, Translator) or is_usable(step.model)), None)

    def plan_route(self, source: str, to: str, is_usable: EntryPredicate) -> Route:
        """Return the route whose weakest step has the best tier, preferring a direct one, or else an empty one."""
        routes: list[Route] = []
        if direct_step := self._find_step(source, to, is_usable):
            routes.append((direct_step,))
        if PIVOT_LANGUAGE not in (source, to) and (not direct_step or direct_step.tier):
            first_step = self._find_step(source, PIVOT_LANGUAGE, is_usable)
            if first_step and (second_step := self._find_step(PIVOT_LANGUAGE, to, is_usable)):
                routes.append((first_step, second_step))
        return min(routes, key=lambda route: max(step.tier for step in route), default=())

    def list_directions(self, source: str | None = None, to: str | None = None) -> list[Direction]:
        """Return the directions that are expected to work, without a download or a network request.

        `source` and `to` restrict the result. A source that has not been contacted yet is assumed to be reachable.
        """
        is_available = cache(lambda entry: self._require_pool().is_available(entry))
        is_cached = cache(lambda entry: self._require_pool().is_cached(entry))
        directions = []
        for source_language in [source] if source else self.source_languages:
            for target in [to] if to else sorted(self.target_languages):
                if source_language != target and (route := self.plan_route(source_language, target, is_available)):
                    entries = [step.model for step in route if isinstance(step.model, RegistryEntry)]
                    download_size = sum(entry.download_size for entry in entries if not is_cached(entry))
                    scores = entries[0].scores if entries and len(route) == 1 else {}
                    model_names = tuple(step.model_name for step in route)
                    directions.append(Direction(source_language, target, model_names, download_size, scores))
        return directions

    def _require_pool(self) -> TranslatorPool:
        assert self.pool, "only a router with a pool has registry entries"
        return self.pool

    def open_route(self, source: str, to: str, *, retry: bool = False) -> list[tuple[RouteStep, Translator]]:
        """Return the steps of the best route that works and their translators, downloading them if necessary.

        A model that failed recently is attempted only with `retry`, or if there is no other route.
        """
        errors: dict[str, ModelError] = {}  # of this call, by model or source name

        def is_allowed(entry: RegistryEntry) -> bool:
            return self._require_pool().is_download_allowed(entry) or self._require_pool().is_cached(entry)

        def is_untried(entry: RegistryEntry) -> bool:
            is_reachable = entry.source not in errors or self._require_pool().is_cached(entry)
            return entry.name not in errors and is_reachable and is_allowed(entry)

        def is_promising(entry: RegistryEntry) -> bool:
            return is_untried(entry) and (retry or self._require_pool().is_available(entry))

        while route := self.plan_route(source, to, is_promising) or self.plan_route(source, to, is_untried):
            translators = []
            for step in route:
                if isinstance(step.model, Translator):
                    translators.append(step.model)
                    continue
                try:
                    translators.append(self._open_entry(step.model, step.target, retry))
                except ModelError as error:
                    errors[step.model.name] = error
                    if isinstance(error, UnreachableSourceError):
                        errors[step.model.source] = error
                    break
            else:
                if (source, to) not in self._reported_fallbacks:
                    self._report_fallback(route, self.plan_route(source, to, is_allowed), errors)
                return list(zip(route, translators, strict=True))
        raise self._build_route_error(source, to, errors)

    def _open_entry(self, entry: RegistryEntry, target: str, retry: bool) -> Translator:
        translator = self._require_pool().open_translator(entry, retry=retry)
        if target not in translator.languages:
            raise ModelError(f"{entry.name} has the target languages {translator.languages}, expected {target}")
        return translator

    def _report_fallback(self, route: Route, best_route: Route, errors: Mapping[str, ModelError]) -> None:
        """Log one warning if `route` replaces `best_route`, of which a model failed."""
        skipped_models = (step.model for step in best_route if step not in route)
        for entry in (model for model in skipped_models if isinstance(model, RegistryEntry)):
            if reason := errors.get(entry.name) or self._require_pool().get_recent_failure(entry):
                source, to = route[0].source, route[-1].target
                self._reported_fallbacks.add((source, to))
                logger.warning(
                    "using the weaker %s for %s-%s; `anytell models --fetch %s-%s` retries %s, which failed: %s",
                    *(format_route(route), source, to, source, to, entry.name, reason),
                )
                return

    def _build_route_error(self, source: str, to: str, errors: Mapping[str, ModelError]) -> Exception:
        if errors:
            reasons = "; ".join(dict.fromkeys(map(str, errors.values())))
            return ModelError(f"no translator from {source} to {to} is available: {reasons}")
        if not (route := self.plan_route(source, to, lambda _: True)):
            return UsageError(f"this model has no translator from {source} to {to}, directly or through English")
        cause = "ANYTELL_MODEL_SOURCES excludes" if self._require_pool().allow_downloads else "this process disables"
        return ModelError(
            f"translation from {source} to {to} requires a download of {format_route(route)}, which {cause}; "
            f"run `anytell models --fetch {source}-{to}` with its source enabled"
        )

    def translate_texts(
        self,
        texts: list[str],
        source: str | None,
        to: str,
        *,
        glossary: Mapping[str, str] | None,
        **options: Any,
    ) -> list[Result]:
        """Translate `texts`, detecting the language of each if `source` is None.

        `glossary` and `options` are passed to `Translator.translate_texts`.
        """
        if source == to:
            return [Result(text, to, 1.0) for text in texts]
        if source:
            return self._translate_along_route(texts, source, to, glossary, options)
        from anytell.runtime.translation.source_languages import group_by_source_language

        result_by_index: dict[int, Result] = {}
        for lang, indices in group_by_source_language(texts, self.source_languages, to).items():
            results = self.translate_texts([texts[index] for index in indices], lang, to, glossary=glossary, **options)
            result_by_index.update(zip(indices, results, strict=True))
        return [result_by_index[index] for index in range(len(texts))]

    def _translate_along_route(
        self, texts: list[str], source: str, to: str, glossary: Mapping[str, str] | None, options: Mapping[str, Any]
    ) -> list[Result]:
        steps = self.open_route(source, to)
        model_name, confidences = format_route(tuple(step for step, _ in steps)), [1.0] * len(texts)
        for step, translator in steps:
            results = translator.translate_texts(texts, step.source, step.target, glossary=glossary, **options)
            texts = [result.text for result in results]
            confidences = list(map(min, confidences, (result.confidence for result in results), strict=True))
            # This step has inserted the glossary's target terms, so the next one must copy them.
            glossary = {term: term for term in (glossary or {}).values()}
        return [
            replace(result, confidence=confidence, model=model_name)
            for result, confidence in zip(results, confidences, strict=True)
        ]
