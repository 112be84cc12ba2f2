# Three corpora with different columns are tokenised, deduplicated and mixed by tokens.
# Start in a folder that has token_mixture.py and a tokenizer.json. It needs: pip install 'tokenizers>=1'
groups:  # Of equal texts, the one in the earliest group stays.
  books:
    files: corpora/books/*.parquet
    rename: {body: text}
    weight: 0.1
    max_epochs: 2  # If that gives less than its share, the others fill the total.
  code:
    files: corpora/code/*.jsonl
    rename: {content: text}
    weight: 0.3
  web:
    files: corpora/web/*.parquet
    weight: 0.6
output: results/tokens

transform:
  function: token_mixture.py:Tokenise
  args: {tokenizer: tokenizer.json, end: <|endoftext|>}
  columns: [text]
  depends: [tokenizer.json]

dedupe: [text]
columns: [tokens]
provenance: true

measure: array_length(tokens)
total: 100_000  # tokens. A real run has billions.
shards: {count: 4}
