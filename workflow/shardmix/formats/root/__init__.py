"""ROOT files, read with uproot.

`reader` opens a file and chooses its TTree (`tree`) or RNTuple (`ntuple`). `columns` turns their values into Arrow's.
"""
