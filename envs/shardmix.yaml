# The jobs' environment under `--sdm conda`. The libraries come through pip, because conda-forge's polars lags
# behind, and other versions could write other bytes than a run without conda.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - awkward
      - h5py
      - jinja2==3.1.6
      - numpy==2.4.6
      - pillow
      - polars==2.2.0
      - pyarrow==27.0.0
      - pydantic
      - pyyaml
      - uproot
