# In: the sources. Out: cached results that the plan needs, and a receipt for each job.
#
# Every job runs the same script on its own spec, so the other rules inherit from the first.


rule digest:
    """Hash sources, to tell a changed one from one that was only touched."""
    output:
        receipt=".snakemake/shardmix/{run}/{kind,digest}/{job}.json",
    log:
        ".snakemake/shardmix/{run}/{kind}/{job}.log",
    conda:
        adapter.environment
    threads: adapter.threads
    resources:
        mem_mb=adapter.megabytes,
        runtime=adapter.minutes,
    params:
        variables=adapter.variables,
        command=adapter.command,
    shell:
        "exec >{log:q} 2>&1; "
        "{params.variables} {params.command:q} {output.receipt:q} {threads} {resources.mem_mb} "
        "|| {{ echo exit status $?; exit 1; }}"


# Convert text files to Parquet, and check that images decode.
use rule digest as ingest with:
    output:
        receipt=".snakemake/shardmix/{run}/{kind,ingest}/{job}.json",


# Label the rows: selected or not, split and stratum.
use rule digest as scan with:
    output:
        receipt=".snakemake/shardmix/{run}/{kind,scan}/{job}.json",


# Check that no key is in two splits.
use rule digest as keys with:
    output:
        receipt=".snakemake/shardmix/{run}/{kind,keys}/{job}.json",


checkpoint stage:
    """Wait for a stage's jobs. The next stage is planned from their results."""
    input:
        adapter.stage_receipts,
    output:
        touch(".snakemake/shardmix/{run}/stage-{stage}"),
    localrule: True
