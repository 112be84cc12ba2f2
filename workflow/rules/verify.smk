# In: a published version and its sources. Out: findings of `shardmix verify --deep`.


# Hash every row of some sources or shards.
use rule digest as hash with:
    output:
        receipt=".snakemake/shardmix/{run}/{kind,hash}/{job}.json",


# Compare one share of the sources' hashes with the shards'.
use rule digest as compare with:
    output:
        receipt=".snakemake/shardmix/{run}/{kind,compare}/{job}.json",
