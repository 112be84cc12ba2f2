# The jobs' environment under `--sdm conda`. The libraries come through pip, because conda-forge's polars lags
# behind, and other versions could write other bytes than a run without conda.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - awkward==2.15.1
      - boto3==1.45.8
      - bracex==3.4
      - charset-normalizer==3.5.3
      - google-cloud-storage==3.18.2
      - h5py==3.16.0
      - hdf5plugin==7.1.0
      - huggingface-hub==2.8.0
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - numpy==2.4.6
      - pillow==13.0.0
      - polars==2.2.0
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - pyyaml==6.0.5
      - requests==2.34.2
      - uproot==5.7.9
      - wcmatch==13.0.2
      - xrootd==6.2.1
      - xxhash==4.1.0
