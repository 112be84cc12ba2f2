"""From the schemas of all sources to the one layout of the shards. `layout` is the way in."""
