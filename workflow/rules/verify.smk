# In: a published version and its sources. Out: the findings of `shardmix verify --deep`.


HASH = shardmix.jobs("hash")


rule hash:
    """Hash every row of some sources or shards."""
    input:
        spec=HASH.spec,
    output:
        receipt=f"{RUN}/hash/{{job}}.json",
    log:
        f"{LOGS}/hash/{{job}}.log",
    benchmark:
        f"{LOGS}/hash/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: HASH.threads
    resources:
        mem_mb=HASH.megabytes,
        runtime=HASH.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=HASH.description,
    message:
        MESSAGE
    shell:
        WORKER


COMPARE = shardmix.jobs("compare")


rule compare:
    """Compare one share of the sources' hashes with the shards'."""
    input:
        spec=COMPARE.spec,
    output:
        receipt=f"{RUN}/compare/{{job}}.json",
    log:
        f"{LOGS}/compare/{{job}}.log",
    benchmark:
        f"{LOGS}/compare/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: COMPARE.threads
    resources:
        mem_mb=COMPARE.megabytes,
        runtime=COMPARE.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=COMPARE.description,
    message:
        MESSAGE
    shell:
        WORKER
