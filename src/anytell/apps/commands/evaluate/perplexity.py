"""The tasks `evaluate perplexity` and `evaluate bitext`."""

import argparse
from dataclasses import replace

from anytell.apps.arguments import load_model
from anytell.apps.commands.evaluate.common import EvaluationTask, ResultRows, select_languages
from anytell.apps.commands.evaluate.translation import select_directions


def _evaluate_perplexity(args: argparse.Namespace) -> ResultRows:
    from anytell.evaluation.perplexity import load_scorers
    from anytell.inputs.corpora import read_texts

    scorers = load_scorers(args.model or ["default"], args.device, args.threads)
    texts = read_texts(args.data, args.to[0] if len(args.to) == 1 else None)
    languages = select_languages(args.to, texts, scorers)
    return [scorers[lang].compute_perplexity(texts[lang][: args.limit], lang) for lang in languages]


def _evaluate_bitext(args: argparse.Namespace) -> ResultRows:
    from anytell.evaluation.translation import score_bitext

    model = load_model(args)
    directions = [
        replace(direction, sources=direction.sources[: args.limit], references=direction.references[: args.limit])
        for direction in select_directions(args)
    ]
    return [score_bitext(model, direction) for direction in directions]


TASKS = {
    "perplexity": EvaluationTask("language model perplexity and bits per character per language", _evaluate_perplexity),
    "bitext": EvaluationTask(
        "recall at 1 and 5 of translation retrieval by sentence embedding", _evaluate_bitext, ("from", "columns")
    ),
}
