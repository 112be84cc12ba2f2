# In: the sources and their labels. Out: shards in the store, and then a published version.
#
# An iteration is the plan of one shard. Neighbouring iterations read the same row groups, so a job gets a run of them.


PLAN = shardmix.jobs("plan")


checkpoint plan:
    """Write the plan: the missing shards, packed into jobs of equal cost. The rules below expand from it."""
    input:
        spec=PLAN.spec,
    output:
        receipt=f"{RUN}/plan/0.json",
        plan=f"{RUN}/plan.json",
    log:
        f"{LOGS}/plan/0.log",
    benchmark:
        f"{LOGS}/plan/0.tsv"
    localrule: True
    conda:
        shardmix.environment
    threads: PLAN.threads
    resources:
        mem_mb=PLAN.megabytes,
        runtime=PLAN.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=PLAN.description,
    message:
        MESSAGE
    shell:
        WORKER


MIX = shardmix.jobs("mix")


rule mix:
    """Read the rows of some iterations, shuffle them and write their shards.

    Under `shuffle: global` that takes a job with the memory for all rows.
    Reads ranges of the sources, and the scans' labels. Writes OUTPUT/.work/store/KEY.parquet.
    """
    input:
        spec=MIX.spec,
        plan=shardmix.plan_file,
    output:
        receipt=f"{RUN}/mix/{{job}}.json",
    log:
        f"{LOGS}/mix/{{job}}.log",
    benchmark:
        f"{LOGS}/mix/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: MIX.threads
    resources:
        mem_mb=MIX.megabytes,
        runtime=MIX.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=MIX.description,
    message:
        MESSAGE
    shell:
        WORKER


DEAL = shardmix.jobs("deal")


rule deal:
    """Under `shuffle: global`, read some files and deal their rows into a pile on scratch.

    Reads whole sources, and the scans' labels. Writes one pile, with parts for each band of shards.
    """
    input:
        spec=DEAL.spec,
        plan=shardmix.plan_file,
    output:
        receipt=f"{RUN}/deal/{{job}}.json",
    log:
        f"{LOGS}/deal/{{job}}.log",
    benchmark:
        f"{LOGS}/deal/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: DEAL.threads
    resources:
        mem_mb=DEAL.megabytes,
        runtime=DEAL.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=DEAL.description,
    message:
        MESSAGE
    shell:
        WORKER


rule dealt:
    """Wait for all piles, so that each gather job has one input instead of hundreds."""
    input:
        receipts=shardmix.planned("deal"),
    output:
        done=touch(f"{RUN}/dealt"),
    localrule: True


GATHER = shardmix.jobs("gather")


rule gather:
    """Collect the rows of some iterations from all piles, shuffle them and write their shards.

    Reads their bands' parts of every pile, and deals a band of several shards again.
    Writes OUTPUT/.work/store/KEY.parquet.
    """
    input:
        spec=GATHER.spec,
        piles=shardmix.all_dealt,
    output:
        receipt=f"{RUN}/gather/{{job}}.json",
    log:
        f"{LOGS}/gather/{{job}}.log",
    benchmark:
        f"{LOGS}/gather/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: GATHER.threads
    resources:
        mem_mb=GATHER.megabytes,
        runtime=GATHER.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=GATHER.description,
    message:
        MESSAGE
    shell:
        WORKER


rule mixed:
    """Wait for all shards, so that each export job has one input instead of hundreds."""
    input:
        receipts=shardmix.planned("mix", "gather"),
    output:
        done=touch(f"{RUN}/mixed"),
    localrule: True


EXPORT = shardmix.jobs("export")


rule export:
    """Write some finished shards as HDF5 files for salt, and count their values for its dicts.

    Reads those shards. Writes OUTPUT/.work/store/KEY.h5.
    """
    input:
        spec=EXPORT.spec,
        plan=shardmix.plan_file,
        shards=shardmix.all_mixed,
    output:
        receipt=f"{RUN}/export/{{job}}.json",
    log:
        f"{LOGS}/export/{{job}}.log",
    benchmark:
        f"{LOGS}/export/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: EXPORT.threads
    resources:
        mem_mb=EXPORT.megabytes,
        runtime=EXPORT.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=EXPORT.description,
    message:
        MESSAGE
    shell:
        WORKER


TALLY = shardmix.jobs("tally")


rule tally:
    """Count the written rows by split, class and bin, for the histograms of the report.

    Reads those columns of the sources, and the scans' labels. Writes to OUTPUT/.work/cache/tallies.
    """
    input:
        spec=TALLY.spec,
        plan=shardmix.plan_file,
    output:
        receipt=f"{RUN}/tally/{{job}}.json",
    log:
        f"{LOGS}/tally/{{job}}.log",
    benchmark:
        f"{LOGS}/tally/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: TALLY.threads
    resources:
        mem_mb=TALLY.megabytes,
        runtime=TALLY.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=TALLY.description,
    message:
        MESSAGE
    shell:
        WORKER


PUBLISH = shardmix.jobs("publish")


rule publish:
    """Check the shards against the plan, write the manifest and the report, and switch `current` to them.

    Reads the store. Writes OUTPUT/versions/ID, with links to the shards, and then OUTPUT/current.
    """
    input:
        spec=PUBLISH.spec,
        plan=shardmix.plan_file,
        shards=shardmix.planned("mix", "gather"),
        exports=shardmix.planned("export"),
        checksums=shardmix.planned("digest"),
        histograms=shardmix.planned("tally"),
    output:
        receipt=f"{RUN}/publish/0.json",
    log:
        f"{LOGS}/publish/0.log",
    benchmark:
        f"{LOGS}/publish/0.tsv"
    localrule: True
    conda:
        shardmix.environment
    threads: PUBLISH.threads
    resources:
        mem_mb=PUBLISH.megabytes,
        runtime=PUBLISH.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=PUBLISH.description,
    message:
        MESSAGE
    shell:
        WORKER
