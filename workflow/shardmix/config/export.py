"""The config's `export`, with the checks that need no other part."""

import re
from typing import Self

from pydantic import Field, model_validator

from shardmix.config.base import ConfigSection, refuse
from shardmix.config.values import Count, Text, Texts


class Hdf5Dataset(ConfigSection):
    columns: Texts
    """Names or patterns of the columns that become its fields. A pattern's fixed prefix is stripped, up to its last
    `_` or `.`, and a name loses the prefix `DATASET_`."""
    length: Count | None = None
    """Lists are padded or cut to this many entries. Lists of a fixed size need none."""


class Hdf5Export(ConfigSection):
    datasets: dict[Text, Hdf5Dataset]
    """The compound datasets of each file."""
    labels: dict[Text, Texts] = Field({})
    """Label columns or fields, each with its class names in label order."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        refuse(not self.datasets, "datasets is empty: name at least one, such as datasets: {jets: {columns: jets_*}}")
        for name in self.datasets:
            refuse(not re.fullmatch(r"\w[\w.-]*", name), f"the dataset '{name}' needs a name of letters, digits and _")
        for label, classes in self.labels.items():
            refuse(len(set(classes)) < len(classes), f"labels.{label} names a class twice")
        return self


class Export(ConfigSection):
    hdf5: Hdf5Export
    """Writes each shard as an HDF5 file too, in the layout that salt reads."""
