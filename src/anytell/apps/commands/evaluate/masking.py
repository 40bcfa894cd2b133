"""The tasks `evaluate masking` and `evaluate explain`."""

import argparse
import os
from pathlib import Path

from anytell.apps.arguments import load_model
from anytell.apps.commands.evaluate.common import EvaluationTask, ResultRows, parse_comma_list, select_languages
from anytell.apps.commands.evaluate.images import read_dataset
from anytell.errors import InputError, UsageError
from anytell.inputs.files import write_atomic

PROMPT_TOP_K_VALUES = (1, 5, 10)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("masking").add_argument(
        "--lexicons",
        type=parse_comma_list,
        default=[],
        metavar="PATHS",
        help="lexicon files or directories with objects, attributes and relationships",
    )


def _plot_summary(summary: ResultRows) -> bytes:
    """Return a PNG of the loss gap and top-5 accuracy per word category."""
    from anytell.evaluation.plots import plot_bars

    def get_column(key: str) -> list:
        return [row[key] for row in summary]

    panels = {
        "loss gap (nats)": {"gap": get_column("loss_gap")},
        "top-5 accuracy (%)": {"with image": get_column("top-5"), "without image": get_column("top-5 without")},
    }
    return plot_bars(get_column("words"), panels)


def _get_plot_path(args: argparse.Namespace) -> Path | None:
    """Return the plot path derived from --output, or None if --output is unset or a character device."""
    if not args.output or args.output.is_char_device():
        return None
    plot_path = args.output.with_suffix(".plot.png")
    if os.path.lexists(plot_path) and not args.overwrite:
        raise InputError(f"{plot_path} exists; pass --overwrite to replace it")
    return plot_path


def _evaluate_masking(args: argparse.Namespace) -> ResultRows:
    from anytell.inputs.corpora.lexicons import read_lexicons

    if (model_count := len(args.model or ())) != 1:
        raise UsageError(
            f"masking requires one --model, an output directory of `anytell train masked-vision`; got {model_count}"
        )
    if not (lexicons := read_lexicons(args.lexicons)).objects:
        raise UsageError("masking requires an object lexicon; pass its file or directory as --lexicons PATH")
    plot_path, dataset = _get_plot_path(args), read_dataset(args)
    select_languages(args.to or ["en"], dataset.references, ["en"])  # raises unless the language is English

    import torch

    from anytell.evaluation.masking import build_word_table, format_csv, run_prompt_probe, summarize_word_table
    from anytell.inputs.corpora.word_categories import WordClassifier
    from anytell.network.torch_backend import resolve_device
    from anytell.training.recipes.masking.task import load_masked_vision, prepare_dataset

    torch.set_num_threads(args.threads or torch.get_num_threads())
    network, image_encoder = load_masked_vision(args.model[0], resolve_device(args.device))
    word_classifier = WordClassifier(lexicons)
    captioned_images = [(dataset.files[index], tuple(texts)) for index, texts in dataset.references["en"].items()]
    pairs = prepare_dataset(captioned_images, image_encoder, word_classifier)
    probe_rows = [
        {"words": f"prompt, top {top_k}{'' if use_image else ', without'}"}
        | run_prompt_probe(network, pairs, word_classifier, top_k, use_image=use_image)
        for use_image in (True, False)
        for top_k in PROMPT_TOP_K_VALUES
    ]
    word_table = build_word_table(network, pairs)
    summary = summarize_word_table(word_table)
    if args.output:
        write_atomic(args.output, format_csv(word_table).encode(), overwrite=args.overwrite)
    if plot_path:
        write_atomic(plot_path, _plot_summary(summary), overwrite=args.overwrite)
    return _format_floats(args, summary + probe_rows, decimals=2)


def _evaluate_attribution(args: argparse.Namespace) -> ResultRows:
    from anytell.evaluation.captioning import score_attribution
    from anytell.evaluation.metrics import import_optional_module

    import_optional_module("sklearn")
    dataset, model = read_dataset(args), load_model(args)
    languages = select_languages(args.to, dataset.references, model.caption_languages)
    chunks = dataset.iter_image_features(model, args.vision, args.frames)
    image_features = [features for chunk in chunks for features in chunk.values()]
    rows = [score_attribution(model, image_features, dataset.references[lang], lang) for lang in languages]
    return _format_floats(args, rows, decimals=3)


def _format_floats(args: argparse.Namespace, rows: ResultRows, *, decimals: int) -> ResultRows:
    """For --format text, format floats with `decimals` digits instead of the table's default of one."""
    if args.format != "text":
        return rows
    return [
        {key: f"{value:.{decimals}f}" if isinstance(value, float) else value for key, value in row.items()}
        for row in rows
    ]


TASKS = {
    "masking": EvaluationTask(
        "image ablation per word category, and the prompt probe, for a masked-vision encoder",
        _evaluate_masking,
        ("images", "lexicons", "output"),
    ),
    "explain": EvaluationTask(
        "AUROC of matching against mismatched image-caption pairs",
        _evaluate_attribution,
        ("images", "references", "vision"),
    ),
}
