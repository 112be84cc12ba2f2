"""`shardmix init --weaver`: from a data config of weaver's to a config of ours, and to the one that reads the shards.

`conversion` is the way in. It reads the data config (`data_config`) and the files' types (`branches`), translates the
selections (`selection`) and the weights (`weights`) with the `translator`, and has `our_config` and `their_config`
write the two files.
"""
