# In: the sources. Out: the cached results that the plan needs.
#
# Each of the rules with jobs has stages of its own, and is left out if the cache has all its results.


checkpoint sources:
    """Wait for the files that the config `requires`. Only then are the sources listed."""
    input:
        required=shardmix.required,
        started=shardmix.start_mark,  # a file as new as the run, so that this is never skipped
    output:
        ready=touch(".snakemake/shardmix/{run}.sources"),
    localrule: True


DIGEST = shardmix.jobs("digest")


rule digest:
    """Take the checksums of sources, to tell a changed one from one that was only touched or copied.

    Reads the sources' bytes. Writes OUTPUT/.work/cache/digests.
    """
    input:
        spec=DIGEST.spec,
    output:
        receipt=f"{RUN}/digest/{{job}}.json",
    log:
        f"{LOGS}/digest/{{job}}.log",
    benchmark:
        f"{LOGS}/digest/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: DIGEST.threads
    resources:
        mem_mb=DIGEST.megabytes,
        runtime=DIGEST.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=DIGEST.description,
    message:
        MESSAGE
    shell:
        WORKER


INGEST = shardmix.jobs("ingest")


rule ingest:
    """Convert text files to Parquet, and check that images decode.

    Reads CSV, JSON and image sources. Writes OUTPUT/.work/cache/converted.
    """
    input:
        spec=INGEST.spec,
    output:
        receipt=f"{RUN}/ingest/{{job}}.json",
    log:
        f"{LOGS}/ingest/{{job}}.log",
    benchmark:
        f"{LOGS}/ingest/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: INGEST.threads
    resources:
        mem_mb=INGEST.megabytes,
        runtime=INGEST.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=INGEST.description,
    message:
        MESSAGE
    shell:
        WORKER


TRANSFORM = shardmix.jobs("transform")


rule transform:
    """Apply the user's function to batches of rows.

    Reads the sources, or their conversions. Writes OUTPUT/.work/cache/transformed.
    """
    input:
        spec=TRANSFORM.spec,
    output:
        receipt=f"{RUN}/transform/{{job}}.json",
    log:
        f"{LOGS}/transform/{{job}}.log",
    benchmark:
        f"{LOGS}/transform/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: TRANSFORM.threads
    resources:
        mem_mb=TRANSFORM.megabytes,
        runtime=TRANSFORM.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=TRANSFORM.description,
    message:
        MESSAGE
    shell:
        WORKER


DEDUPE = shardmix.jobs("dedupe")


rule dedupe:
    """Hash the selected rows, find equal hashes partition by partition, and mark the rows that stay.

    Reads the sources, or their conversions. Writes OUTPUT/.work/cache/dedupe.
    """
    input:
        spec=DEDUPE.spec,
    output:
        receipt=f"{RUN}/dedupe/{{job}}.json",
    log:
        f"{LOGS}/dedupe/{{job}}.log",
    benchmark:
        f"{LOGS}/dedupe/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: DEDUPE.threads
    resources:
        mem_mb=DEDUPE.megabytes,
        runtime=DEDUPE.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=DEDUPE.description,
    message:
        MESSAGE
    shell:
        WORKER


SCAN = shardmix.jobs("scan")


rule scan:
    """Read the columns that select, split and weigh rows, and give each row a label.

    Reads the sources, or their conversions. Writes OUTPUT/.work/cache/scans.
    """
    input:
        spec=SCAN.spec,
    output:
        receipt=f"{RUN}/scan/{{job}}.json",
    log:
        f"{LOGS}/scan/{{job}}.log",
    benchmark:
        f"{LOGS}/scan/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: SCAN.threads
    resources:
        mem_mb=SCAN.megabytes,
        runtime=SCAN.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=SCAN.description,
    message:
        MESSAGE
    shell:
        WORKER


KEYS = shardmix.jobs("keys")


rule keys:
    """Check that no value of `split_key` is in two splits.

    Reads the keys that the scans have cached. Writes a mark that they have passed.
    """
    input:
        spec=KEYS.spec,
    output:
        receipt=f"{RUN}/keys/{{job}}.json",
    log:
        f"{LOGS}/keys/{{job}}.log",
    benchmark:
        f"{LOGS}/keys/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: KEYS.threads
    resources:
        mem_mb=KEYS.megabytes,
        runtime=KEYS.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=KEYS.description,
    message:
        MESSAGE
    shell:
        WORKER


checkpoint stage:
    """Wait for the jobs of one stage. The next is planned from their results."""
    input:
        receipts=shardmix.stage_receipts,
    output:
        done=touch(f"{RUN}/stage-{{stage}}"),
    localrule: True


rule failed:
    """In a module, an error of the planning becomes this failing job, so that the workflow's other jobs can go on."""
    input:
        reason=f"{LOGS}/failure.txt",
    output:
        never=f"{LOGS}/failed",
    log:
        f"{LOGS}/failed.log",
    localrule: True
    conda:
        shardmix.environment
    shell:
        "tee {log:q} <{input.reason:q} >&2; exit 1"
