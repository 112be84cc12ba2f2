"""The jobs that read rows, shuffle them together and write shards.

The plan sends each row to a slot in a shard, to several if it is repeated, or to none. Each shard has its share of
every group among its slots, so these jobs know nothing of balance. They only carry the plan out:

1. `reading` decodes a chunk of a source, and `routing` finds each row's shard and slot.
2. The rows wait in a `spill_buffer` until their shard has them all. What does not fit in memory goes to scratch.
3. `ordering` checks that every slot is filled exactly once, and shuffles the slots. `windows` does the same for a shard
   that is larger than the memory. Both move the values with `reordering`.
4. `storing` has `parquet_writer` encode the shard, and puts it into the store.

`one_pass` does all four steps in one job. Under `shuffle: global` every shard has rows of every source, so `two_passes`
divides them between two kinds of job, with files called `piles` in between. Where shards are very many, the piles are
sorted only into `bands` of them, which the second job deals again. If all rows fit in one job, `all_in_memory` needs no
piles.

The result never depends on the memory, or on the order in which rows arrive, since the slots alone decide the order.

Many functions here `del` a name or take a `Handover`. That frees a large table at once, and keeps the job in its limit.
"""
