# NanoAOD events become one row for each jet. Start in a folder that has nanoaod_jets.py.
groups:
  ttbar: nanoaod/ttbar/*.root
  qcd: nanoaod/qcd/*.root
output: results/jets

transform:
  function: nanoaod_jets.py:ToJets
  args: {min_pt: 30, radius: 0.4}
  columns: [event, MET_pt, Jet_*, Muon_pt, Muon_eta, Muon_phi]
  input: awkward

where: abs(jet_eta) < 2.4  # All other settings see the jets.
shuffle: global
shards: {count: 4}

split_key: event  # The jets of one event get the same split.
splits:
  train: {fraction: 0.8}
  val: {fraction: 0.2, shards: {count: 1}}
