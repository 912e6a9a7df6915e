"""A prior as a heat map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from jaxals.figures import LITERAL_TEXT, canvas, escape_label
from jaxals.language import Language

_MAX_TICK_LABELS = 64


def prior(shown: Any) -> Figure:
    """Plot a prior as a heat map, with one column for each cell, or for each context.

    Args:
        shown: A `Prior`, or a `ContextPrior`. Of that, the first 64 contexts and the 64 values with
            the most weight are drawn, without the weight that is left to its base.

    Returns:
        The figure.
    """
    return _plot_contexts(shown) if hasattr(shown, "contexts") else _plot_addresses(shown)


def _plot_addresses(shown: Any) -> Figure:
    language = shown.language
    names = _list_column_names(language)
    values = np.ma.array(np.asarray(shown.probabilities), mask=~language.allowed).T
    legend = "probability (grey: not allowed)"
    figure, axes = _draw_heat_map(values, language.cell_labels, names, legend)
    for columns in list(language.columns.values())[1:]:
        axes.axhline(columns.start - 0.5, color="black", linewidth=0.8)
    axes.set_xlabel("cell")
    return figure


def _plot_contexts(shown: Any) -> Figure:
    weights, names = shown.total_weights[:_MAX_TICK_LABELS], _list_column_names(shown.language)
    totals = weights.sum(axis=0)
    columns = np.sort(np.argsort(-totals, stable=True)[:_MAX_TICK_LABELS])
    columns = columns[totals[columns] > 0] if totals.any() else columns
    labels = shown.describe_contexts()[:_MAX_TICK_LABELS]
    figure, axes = _draw_heat_map(weights.T[columns], labels, [names[n] for n in columns], "weight")
    axes.set_xlabel("context")
    return figure


def _list_column_names(language: Language) -> list[str]:
    return [
        label if index == 0 else f"{factor.name} {label}"
        for index, factor in enumerate(language.factors)
        for label in factor.labels
    ]


def _draw_heat_map(
    values: NDArray[Any], columns: Sequence[str], rows: Sequence[str], legend: str
) -> tuple[Figure, Axes]:
    label_length = max(map(len, columns))
    height = 1 + 0.17 * len(rows) + 0.05 * label_length * (label_length > 3)
    figure, axes = canvas(*np.clip([3.5 + 0.22 * len(columns), height], 2.5, 13))
    axes.set_facecolor("0.85")
    image = axes.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for axis, labels in ((axes.xaxis, columns), (axes.yaxis, rows)):
        ticks = range(0, len(labels), -(-len(labels) // _MAX_TICK_LABELS))
        axis.set_ticks(ticks, [escape_label(labels[i]) for i in ticks], size=7, **LITERAL_TEXT)
    if label_length > 3:
        axes.tick_params(axis="x", rotation=90)
    figure.colorbar(image, label=legend)
    return figure, axes
