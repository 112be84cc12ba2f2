# In: the current version's report.html. Out: its main plots, for `snakemake --report`.


rule plot:
    """Copy one plot out of the version's own report."""
    output:
        report(
            bridge.root + "/plots/{version}/{plot}.svg",
            caption="../report/plot.rst",
            category="The mix",
            labels={"plot": "{plot}"},
        ),
    localrule: True
    run:
        bridge.plots()
