# In: a published version. Out: its files in the bucket that the config calls `upload`.
#
# The head lists the bucket, and only what that lacks gets a job. When all jobs are done, the head switches the pointer.


UPLOAD = shardmix.jobs("upload")


rule upload:
    """Check some files of a version against its manifest, send them to the bucket, and check what that has stored.

    Reads OUTPUT/versions/ID. Writes PREFIX/objects/SHA256.parquet and the like, and PREFIX/versions/ID.
    """
    input:
        spec=UPLOAD.spec,
    output:
        receipt=f"{RUN}/upload/{{job}}.json",
    log:
        f"{LOGS}/upload/{{job}}.log",
    benchmark:
        f"{LOGS}/upload/{{job}}.tsv"
    conda:
        shardmix.environment
    threads: UPLOAD.threads
    resources:
        mem_mb=UPLOAD.megabytes,
        runtime=UPLOAD.minutes,
    params:
        allocator=shardmix.allocator,
        worker=shardmix.worker,
        work=UPLOAD.description,
    message:
        MESSAGE
    shell:
        WORKER
