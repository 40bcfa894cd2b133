"""The task `evaluate nli`."""

import argparse
import warnings

from anytell.apps.arguments import load_model
from anytell.apps.commands.evaluate.common import EvaluationTask, ResultRows
from anytell.inputs.languages import resolve_language


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("nli", "for this task, --columns is TEXT,LABEL or TEXT,TEXT,LABEL")
    group.add_argument(
        "--translator", metavar="MODEL", help="first translate each example into the classifier's training language"
    )
    group.add_argument(
        "--per-class", action="store_true", help="print each label's precision, recall and F1, and the confusion matrix"
    )


def _evaluate_classifier(args: argparse.Namespace) -> ResultRows:
    from statistics import fmean

    from tqdm import tqdm

    import anytell
    from anytell.evaluation.classification import evaluate_classifier, group_by_language, translate_examples
    from anytell.evaluation.metrics import ScoreWarning
    from anytell.inputs.corpora.classification import UNDETERMINED_LANGUAGE, get_label_names, read_examples

    examples = read_examples(args.data, args.columns or ())
    groups, model = group_by_language(examples, args.limit), load_model(args)
    languages = dict.fromkeys(resolve_language(code, groups) for code in args.to or groups)
    zero_shot_labels = None if model.labels or len(examples[0].texts) == 2 else list(get_label_names(examples).values())
    if zero_shot_labels:
        message = f"model {model.name} has no trained classifier; using zero-shot classification by nearest label"
        warnings.warn(message, ScoreWarning, stacklevel=1)
    if args.translator:
        translator = anytell.load(args.translator, device=args.device, threads=args.threads)
        training_language = next(iter(model.label_languages), "en")
        for lang in languages.keys() - {training_language, UNDETERMINED_LANGUAGE}:
            resolve_language(lang, translator.source_languages)  # reject unsupported languages before translating
    rows: ResultRows = []
    for lang in tqdm(languages, unit="language", disable=None, leave=False):
        test_examples = groups[lang]
        if args.translator:
            test_examples = translate_examples(translator, test_examples, training_language, args.beams)
        scores = evaluate_classifier(model, test_examples, zero_shot_labels)
        language_rows = scores.rows if args.per_class else [{"rows": len(test_examples), "accuracy": scores.accuracy}]
        rows += [{"lang": lang} | row for row in language_rows]
    if len(rows) > 1 and not args.per_class:
        rows.append({"lang": "mean", "rows": None, "accuracy": fmean(row["accuracy"] for row in rows)})
    return rows


TASKS = {
    "nli": EvaluationTask(
        "classification accuracy per language, and its mean",
        _evaluate_classifier,
        ("columns", "translator", "per_class", "beams"),
    )
}
