"""The formats that hold NumPy arrays: npy and npz in `npy`, and HDF5 in `hdf5` and `hdf5_links`.

Each only finds a file's arrays. `base` makes columns of them, and `numpy_values` converts their values to Arrow's.
"""
