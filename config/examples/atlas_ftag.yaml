# ATLAS flavour tagging for salt, from HDF5 files with `jets` and `tracks`. See docs/salt.md.
# Each group is one flavour of one sample, and its weight is its share of the jets.
groups:
  ttbar_b: &ttbar
    files: ntuples/ttbar/*.h5
    read: {dataset: [jets, tracks]}
    where: flavour_label = 0 AND jets_pt_btagJes < 250e3
    weight: 4
  ttbar_c: {<<: *ttbar, weight: 2, where: flavour_label = 1 AND jets_pt_btagJes < 250e3}
  ttbar_u: {<<: *ttbar, weight: 4, where: flavour_label = 2 AND jets_pt_btagJes < 250e3}
  zprime_b: &zprime
    files: ntuples/zprime/*.h5
    read: {dataset: [jets, tracks]}
    where: flavour_label = 0 AND jets_pt_btagJes >= 250e3
    weight: 2
  zprime_c: {<<: *zprime, weight: 1, where: flavour_label = 1 AND jets_pt_btagJes >= 250e3}
  zprime_u: {<<: *zprime, weight: 2, where: flavour_label = 2 AND jets_pt_btagJes >= 250e3}
output: results/ftag

derive:
  flavour_label: CASE jets_HadronConeExclTruthLabelID WHEN 5 THEN 0 WHEN 4 THEN 1 WHEN 0 THEN 2 ELSE -1 END
where: jets_pt_btagJes > 20e3 AND jets_pt_btagJes < 6000e3 AND abs(jets_eta_btagJes) < 2.5

splits:
  train: {where: jets_eventNumber % 10 <= 7}
  val: {where: jets_eventNumber % 10 = 8}
  test: {where: jets_eventNumber % 10 = 9, natural: true}

reweight:
  mode: upsample
  classes: {bjets: flavour_label = 0, cjets: flavour_label = 1, ujets: flavour_label = 2}
  target: cjets
  bins:
    jets_pt_btagJes:
      - {from: 20e3, to: 250e3, count: 10}
      - {from: 250e3, to: 6000e3, count: 10}
    jets_eta_btagJes: {from: -2.5, to: 2.5, count: 5}
total_rows: 90_000  # of train and val together

shuffle: global  # salt reads slices of neighbouring jets
shards: {rows: 1_000_000}
histograms: [jets_pt_btagJes, jets_eta_btagJes]

export:
  hdf5:
    datasets:
      jets: {columns: [jets_*, flavour_label]}
      tracks: {columns: tracks_*, length: 40}
    labels:
      flavour_label: [bjets, cjets, ujets]
      ftagTruthOriginLabel: [Pileup, Fake, Primary, FromB, FromBC, FromC, FromTau, OtherSecondary]
