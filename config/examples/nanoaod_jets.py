"""The transform of nanoaod_jets.yaml."""

import awkward as ak
import numpy as np


class ToJets:
    """Makes a row of each jet above `min_pt`, with values of its event and the muons within `radius` of its axis."""

    def __init__(self, min_pt, radius):
        self.min_pt, self.radius = min_pt, radius

    def __call__(self, events):
        jets, muons = collection(events, "Jet_"), collection(events, "Muon_")
        jets = jets[jets.pt > self.min_pt]
        jet, muon = ak.unzip(ak.cartesian([jets, muons], nested=True))  # events, jets, muons
        delta_phi = (jet.phi - muon.phi + np.pi) % (2 * np.pi) - np.pi
        is_near = np.hypot(jet.eta - muon.eta, delta_phi) < self.radius
        columns = {
            "event": events.event,
            "met_pt": events.MET_pt,
            **{f"jet_{name}": jets[name] for name in jets.fields},
            "muon_pt": muon.pt[is_near],
        }
        # Zipping to the depth of jets repeats an event's values for each jet, and leaves the muons as lists.
        return ak.flatten(ak.zip(columns, depth_limit=2))


def collection(events, prefix):
    """The branches with this prefix, as a list of records for each event."""
    return ak.zip({name.removeprefix(prefix): events[name] for name in events.fields if name.startswith(prefix)})
