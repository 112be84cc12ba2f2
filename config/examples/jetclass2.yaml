# JetClass-II for weaver, with the selection of the Sophon model. See docs/jetclass2.md.
groups:
  Res34P: JetClassII/Res34P_*.parquet
  Res2P: JetClassII/Res2P_*.parquet
  QCD: JetClassII/QCD_*.parquet
output: results/jetclass2

columns: [part_*, jet_*]
where: jet_pt > 200 AND jet_pt < 2500 AND jet_sdmass > 20 AND jet_sdmass < 500
shuffle: global
shards: {size: 256MB, multiple_of: 8}  # a multiple of GPUs times loader workers

splits:
  train:
    files:
      - Res34P_{0000..0859}.parquet
      - Res2P_{0000..0199}.parquet
      - QCD_{0000..0279}.parquet
  val:
    files:
      - Res34P_{0860..1074}.parquet
      - Res2P_{0200..0249}.parquet
      - QCD_{0280..0349}.parquet
  test:
    files:
      - Res34P_{1075..1289}.parquet
      - Res2P_{0250..0299}.parquet
      - QCD_{0350..0419}.parquet
    natural: true  # keeps its own proportions if you give the groups weights

# weaver's flat weights in pT and mass for each process. Sophon itself uses 30 classes and finer bins.
reweight:
  method: weaver
  column: weight  # weaver cannot read the default, _weight
  classes:
    Res2P: jet_label < 15
    Res34P: jet_label >= 15 AND jet_label < 161
    QCD: jet_label >= 161
  bins:
    jet_pt: [200, 280, 400, 560, 800, 1100, 1600, 2500]
    jet_sdmass: [20, 50, 80, 120, 160, 220, 300, 400, 500]

execution:
  memory: 2GB
