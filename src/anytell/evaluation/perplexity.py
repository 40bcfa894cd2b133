"""Selection of the language models that score each language."""

from collections.abc import Sequence

from anytell.errors import UsageError
from anytell.loading import load
from anytell.runtime.language_model import LanguageModelScorer


def load_scorers(
    model_names: Sequence[str], device: str = "cpu", threads: int | None = None
) -> dict[str, LanguageModelScorer]:
    """Map each language to the scorer of the first model in `model_names` that supports it."""
    scorers: dict[str, LanguageModelScorer] = {}
    for name in model_names:
        if not (language_models := load(name, device=device, threads=threads).language_models):
            raise UsageError(
                f"model {name} has no causal language model; train one with `anytell train xlm objectives=clm`"
            )
        for scorer in language_models:
            for lang in scorer.languages:
                scorers.setdefault(lang, scorer)
    return scorers
