"""Headless matplotlib plots."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def plot_curves(path: Path, x: Sequence[float], curves: Mapping[str, np.ndarray], x_label: str, y_label: str) -> None:
    """Save a plot of `curves`, each [points, runs], as the mean over runs with standard deviation error bars."""
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, values in curves.items():
        axes.errorbar(x, values.mean(1), values.std(1), marker="o", capsize=3, label=name)
    axes.set(xscale="log", xlabel=x_label, ylabel=y_label, ylim=(0, None))
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def plot_embeddings(path: Path, panels: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """Save one t-SNE scatter plot per panel. `panels` maps title -> group name -> embeddings."""
    from sklearn.manifold import TSNE

    figure = Figure(figsize=(4.2 * len(panels), 4), layout="constrained")
    for axes, (title, groups) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        embeddings = np.concatenate(list(groups.values()))
        tsne = TSNE(metric="cosine", perplexity=min(30, (len(embeddings) - 1) / 3), random_state=0)
        group_offsets = np.cumsum([len(group) for group in groups.values()])[:-1]
        for name, points in zip(groups, np.split(tsne.fit_transform(embeddings), group_offsets), strict=True):
            axes.scatter(*points.T, s=9, alpha=0.75, label=name)
        axes.set(title=title, xticks=[], yticks=[])
        axes.legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)


def plot_bars(categories: Sequence[str], panels: Mapping[str, Mapping[str, Sequence[float]]]) -> bytes:
    """Return a PNG of grouped horizontal bar charts. `panels` maps axis label -> series name -> value per category."""
    category_count = len(categories)
    figure = Figure(figsize=(4.2 * len(panels), 1.2 + 0.45 * category_count), layout="constrained")
    subplots = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    for axes, (label, series) in zip(subplots, panels.items(), strict=True):
        bar_height = 0.8 / len(series)
        for index, (name, values) in enumerate(series.items()):
            axes.barh(np.arange(category_count) + (index + 0.5) * bar_height - 0.4, values, bar_height, label=name)
        axes.set(xlabel=label, yticks=range(category_count), yticklabels=categories, ylim=(category_count - 0.5, -0.5))
        if len(series) > 1:
            axes.legend(frameon=False, fontsize=8, ncols=len(series), loc="lower left", bbox_to_anchor=(0, 1))
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
