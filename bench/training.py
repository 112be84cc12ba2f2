"""One small model, trained on the same rows in four orders. docs/shuffle.md has the method and the figures."""

import sys
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import nn

import training_data as data
import training_report as report
from measure import DATA

SEEDS = range(5)
EPOCHS = 3
EPOCH_STEPS = data.ROWS // data.BATCH_SIZE
STEPS = EPOCHS * EPOCH_STEPS
SCORED_STEPS = range(24, STEPS + 1, 24)
WIDTH = 64
LEARNING_RATE = 3e-3
DECAY_STEPS = round(0.3 * STEPS)  # The rate is constant until these last steps, and then falls linearly to zero.


def batches(epochs: Iterator[data.Rows], expected: data.Rows) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Cut epochs into batches, after checking that each has every expected row exactly once."""
    for epoch in islice(epochs, EPOCHS):
        ours, theirs = epoch.ids.argsort(), expected.ids.argsort()
        assert torch.equal(epoch.ids[ours], torch.arange(data.ROWS)), "A row is missing or repeated."
        assert torch.equal(epoch.features[ours], expected.features[theirs]), "The features differ."
        assert torch.equal(epoch.labels[ours], expected.labels[theirs]), "The labels differ."
        yield from zip(epoch.features.split(data.BATCH_SIZE), epoch.labels.split(data.BATCH_SIZE), strict=True)


def train(stream: Iterator[tuple[torch.Tensor, torch.Tensor]], seed: int, test: data.Rows) -> report.Result:
    """Train a new model, whose initial weights depend only on the seed."""
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Linear(len(data.FEATURES), WIDTH),
        nn.ReLU(),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(),
        nn.Linear(WIDTH, data.CLASSES),
    )
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, (STEPS - step) / DECAY_STEPS))
    losses = []
    for step, (features, labels) in zip(range(1, STEPS + 1), stream, strict=True):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(features), labels).backward()
        optimiser.step()
        schedule.step()
        if step in SCORED_STEPS:
            with torch.no_grad():
                losses.append(nn.functional.cross_entropy(model(test.features), test.labels).item())
    accuracy = (model(test.features).argmax(dim=1) == test.labels).float().mean().item()
    return report.Result(np.array(losses), accuracy)


def main() -> None:
    torch.set_num_threads(1)
    test = data.held_out()
    sources = {"Files ordered inside": data.write_files(True), "Files not ordered": data.write_files(False)}
    expected = next(data.memory_epochs(sources["Files not ordered"], 0))
    results: report.Results = {case: {} for case in sources}
    for case, source in sources.items():
        for way, epochs in data.WAYS.items():
            print(f"  {case}: {way}", file=sys.stderr, flush=True)
            results[case][way] = [train(batches(epochs(source, seed), expected), seed, test) for seed in SEEDS]
    steps = np.array(SCORED_STEPS)
    report.save(results, steps, DATA / "training.json")
    report.print_tables(results, data.BASELINE, second_epoch=(steps - 1) // EPOCH_STEPS == 1)
    report.draw(results, steps, STEPS - DECAY_STEPS, DATA / "shuffle.png")
    print(f"\nThe curves are in {DATA}, as shuffle.png and training.json.")


if __name__ == "__main__":
    main()
