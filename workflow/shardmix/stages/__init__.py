"""The steps of a run, in order: catalog, scan, schedule, mix, publish. `verify` checks what they published.

A stage imports only earlier ones. All of them read the rows of sources through `rows`.
"""
