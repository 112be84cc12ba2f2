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


COMPARE_EXPORT = shardmix.jobs("compare_export")


rule compare_export:
    """Compare the values of some exported HDF5 files with those of their shards."""
    input:
        spec=COMPARE_EXPORT.spec,
    output:
        receipt=f"{RUN}/compare_export/{{job}}.json",
    log:
        f"{LOGS}/compare_export/{{job}}.log",
    benchmark:
        f"{LOGS}/compare_export/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: COMPARE_EXPORT.threads
    resources:
        mem_mb=COMPARE_EXPORT.megabytes,
        runtime=COMPARE_EXPORT.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=COMPARE_EXPORT.description,
    message:
        MESSAGE
    shell:
        WORKER
