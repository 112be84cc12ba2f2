"""The transform of token_mixture.yaml."""

import polars as pl
import tokenizers


class Tokenise:
    """Adds the column `tokens`, in which each document ends with the token `end`."""

    def __init__(self, tokenizer, end):
        tokenizers.set_max_threads(pl.thread_pool_size())  # the threads of this job
        self.tokenizer = tokenizers.Tokenizer.from_file(tokenizer).compile()
        (self.end,) = self.tokenizer.encode(end, add_special_tokens=False).ids

    def __call__(self, batch):
        batch = batch.drop_nulls("text")
        encodings = self.tokenizer.encode_batch(batch["text"].to_list(), add_special_tokens=False)
        tokens = [pl.Series([*encoding.ids, self.end], dtype=pl.Int32) for encoding in encodings]
        return batch.with_columns(pl.Series("tokens", tokens, pl.List(pl.Int32)))
