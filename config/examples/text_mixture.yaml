# A fixed mixture of three corpora. The small one is repeated, and the large one gives a uniform subset.
groups:
  web:
    files: corpora/web
    weight: 0.7
    where: quality > 0.5
  code:
    files: corpora/code
    weight: 0.2
  books:
    files: corpora/books
    weight: 0.1
output: results/text

columns: [id, text]
where: length(text) >= 20
provenance: true  # adds the group, file and row that each document came from
total_rows: 100_000
shuffle: global
shards: {rows: 10_000}

split_key: id  # a document that is in two corpora gets the same split in both
splits:
  train: {fraction: 0.99}
  val: {fraction: 0.01, natural: true, shards: {count: 1}}
