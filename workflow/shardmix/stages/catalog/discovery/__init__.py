"""From the config's patterns to files, each with a name that it keeps for good. `discover` is the way in."""
