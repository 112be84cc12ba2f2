"""Looking at rows before planning: selection, splits, keys, strata and histograms."""
