"""What a job leaves behind once its work is safe. Work without a receipt counts as not done."""

from dataclasses import dataclass

from shardmix.columns.summary import ColumnSummary, Details


@dataclass(frozen=True)
class ShardReceipt:
    """The record of a finished shard. It lies beside the shard in the store."""

    rows: int
    bytes: int
    sha256: str
    statistics: dict[str, ColumnSummary]  # of the numeric columns, with any padding
    libraries: dict[str, str]  # the versions that wrote the shard
    details: Details | None = None  # None in the receipts of earlier releases


@dataclass(frozen=True)
class JobReceipt:
    """The output that Snakemake waits for, with what the job measured."""

    rule: str
    host: str
    planned: int  # the cost that the planner expected, in bytes
    threads: int
    seconds: float
    peak: int  # resident bytes
    decoded: int  # bytes of the sources
    spilled: int  # bytes that went to scratch for lack of memory
