"""The formats that hold NumPy arrays: npy and npz in `npy`, and HDF5 in `hdf5`, `hdf5_links` and `hdf5_files`.

Each only finds a file's arrays. `base` makes columns of them, and `numpy_values` converts their values to Arrow's.
"""
