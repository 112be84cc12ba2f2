# The demo. A bare `snakemake -c all` generates these files and mixes them.
groups:
  Res34P: results/demo-data/Res34P_*.parquet
  Res2P: results/demo-data/Res2P_*.parquet
  QCD: results/demo-data/QCD_*.parquet
output: results/demo
shards: {count: 8}
shuffle: global  # the demo's files are ordered by jet_pt; try ranges to see the warning
exclude_columns: [uid]
