"""How often each group is written, in the words that the plan, the summary and the report share."""

from shardmix.model.manifest import GroupCounts, SplitEntry


def epochs_text(counts: GroupCounts) -> str:
    """A group's epochs, to three digits. A group that is not written exactly once never shows as a plain 1."""
    epochs = counts.epochs
    text = f"{epochs:,.0f}" if epochs >= 100 else f"{epochs:.3g}"
    if text == "1" and (counts.repeats or counts.unused):
        text = "1.00"
    return f"{text} (capped)" if counts.capped else text


def cap_note(name: str, split: SplitEntry) -> str | None:
    """Say which groups of a split give less than their weights ask for."""
    if not (capped := [f"'{group}'" for group, counts in split.groups.items() if counts.capped]):
        return None
    names = f"{', '.join(capped[:-1])} and {capped[-1]}" if len(capped) > 1 else capped[0]
    return f"max_epochs caps {names} in '{name}', and the other groups fill the total in proportion."
