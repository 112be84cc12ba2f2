# Learning to rank: a query's documents stay together and in order, and no query is in two splits.
groups:
  clicks: ranking/clicks_*.parquet
output: results/ranking

keep_together: query_id
shuffle: global  # ranges is enough if each query's rows are adjacent in the files
shards: {count: 8}
splits:
  train: {fraction: 0.8}
  val: {fraction: 0.1, shards: {count: 2}}
  test: {fraction: 0.1, shards: {count: 2}}
