# In: the current version's plots. Out: copies of them, for `snakemake --report`.


rule plot:
    """Copy one plot out of the version."""
    output:
        report(
            ".snakemake/shardmix/plots/{version}/{plot}.svg",
            caption="../report/plot.rst",
            category="The mix",
            labels={"plot": "{plot}"},
        ),
    log:
        ".snakemake/shardmix/plots/{version}/{plot}.log",
    localrule: True
    run:
        shardmix.plots()
