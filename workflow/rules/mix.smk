# In: the plan. Out: shards in the store, and then a published version.


# Read some iterations' rows, shuffle them together and write their shards.
use rule digest as mix with:
    output:
        receipt=".snakemake/shardmix/{run}/{kind,mix}/{job}.json",


# Under shuffle: global, deal the rows of some files into a pile on scratch.
use rule digest as deal with:
    output:
        receipt=".snakemake/shardmix/{run}/{kind,deal}/{job}.json",


rule dealt:
    """Wait for all piles, so that each gather job has one input instead of hundreds."""
    input:
        adapter.receipts("deal"),
    output:
        touch(".snakemake/shardmix/{run}/dealt"),
    localrule: True


# Collect some shards from all piles, shuffle and write them.
use rule digest as gather with:
    input:
        adapter.dealt,
    output:
        receipt=".snakemake/shardmix/{run}/{kind,gather}/{job}.json",


# Check the shards against the plan, and switch `current` to them.
use rule digest as publish with:
    input:
        adapter.receipts("mix", "gather", "digest"),
    output:
        receipt=".snakemake/shardmix/{run}/{kind,publish}/{job}.json",
    localrule: True
