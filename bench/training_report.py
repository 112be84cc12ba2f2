"""The tables and the figure of the training benchmark."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from measure import table

LINES = (("#D55E00", "-"), ("#009E73", "-"), ("#56B4E9", "-"), ("#000000", "--"))


@dataclass
class Result:
    """One training's held-out loss at each scored step, and its final accuracy."""

    losses: np.ndarray
    accuracy: float


Results = dict[str, dict[str, list[Result]]]  # The keys are the case and the way, and the list has each seed's result.


def _losses(seeds: list[Result]) -> np.ndarray:
    return np.array([result.losses for result in seeds])


def _spread(values: np.ndarray, digits: int, sign: str = "") -> str:
    return f"{values.mean():{sign}.{digits}f} ± {values.std(ddof=1):.{digits}f}"


def save(results: Results, steps: np.ndarray, path: Path) -> None:
    """Keep the curve of every seed."""
    curves = {case: {way: _losses(seeds).tolist() for way, seeds in ways.items()} for case, ways in results.items()}
    path.write_text(json.dumps({"steps": steps.tolist(), "losses": curves}))


def print_tables(results: Results, baseline: str, second_epoch: np.ndarray) -> None:
    """Print means and standard deviations over the seeds. `second_epoch` is a mask of the scored steps."""
    headers = ["Read from", "Mean loss in epoch 2", "Final loss", "Above the full shuffle", "Final accuracy, %"]
    for case, ways in results.items():
        rows: list[list[object]] = []
        for way, seeds in ways.items():
            losses = _losses(seeds)
            excess = losses[:, -1] - _losses(ways[baseline])[:, -1]
            rows.append(
                [
                    way,
                    _spread(losses[:, second_epoch].mean(axis=1), 4),
                    _spread(losses[:, -1], 4),
                    "" if way == baseline else _spread(excess, 4, "+"),
                    _spread(np.array([100 * result.accuracy for result in seeds]), 2),
                ]
            )
        table(case, headers, rows)


def _draw_curves(panel: Axes, ways: dict[str, list[Result]], steps: np.ndarray, first: int = 0) -> None:
    """Draw each way's mean from scored step number `first` on, in a band from the lowest seed to the highest."""
    for (colour, style), (way, seeds) in zip(LINES, ways.items(), strict=True):
        losses = _losses(seeds)[:, first:]
        panel.fill_between(steps[first:], losses.min(axis=0), losses.max(axis=0), color=colour, alpha=0.2, linewidth=0)
        panel.plot(steps[first:], losses.mean(axis=0), style, color=colour, linewidth=1.2, label=way.replace("`", ""))


def draw(results: Results, steps: np.ndarray, decay_start: int, path: Path) -> None:
    """Draw a panel for each case on one scale. An inset magnifies the last, whose curves lie on top of each other."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True)
    for panel, (case, ways) in zip(panels, results.items(), strict=True):
        _draw_curves(panel, ways, steps)
        panel.axvline(decay_start, color="grey", linestyle=":", label="Learning rate starts to fall")
        panel.set(title=case, xlabel="Step", xlim=(0, steps[-1]))
    panels[0].set_ylabel("Held-out loss")
    inset = panels[-1].inset_axes((0.17, 0.3, 0.79, 0.6))
    _draw_curves(inset, list(results.values())[-1], steps, first=len(steps) // 3)
    inset.text(0.97, 0.95, "Magnified", transform=inset.transAxes, ha="right", va="top")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, fontsize=8.5)
    figure.savefig(path, dpi=90)
