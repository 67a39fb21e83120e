"""Experiments change what the program computes, each only in the runs that ask for it.

ranks.py is not listed, since it acts before there is a program to listen to. Nor is lockstep.py, which serves padding.py.
"""

from __future__ import annotations

from ..listener import Entry

REGISTRY = (
    Entry("seeding:Seeding", package=""),
    Entry("determinism:Determinism"),
    Entry("redraw:Redraw"),
    Entry("dropout:Dropout"),
    Entry("clipping:AnyClipping"),
    Entry("nudge:Nudge"),
    Entry("constant_rate:ConstantRate"),
    Entry("padding:Padding"),
    Entry("rows:Rows"),
    Entry("recomputing:Recomputing"),
    Entry("replay:Replay"),
    Entry("principles.sources:Sources"),
    Entry("principles.reach:Reaches"),
    Entry("principles.predictions:Predictions"),
    Entry("principles.micro_batches:MicroBatches"),
    Entry("ledger.rewards:Rewards", package=""),
    Entry("ledger.stillness:Stillness"),
    Entry("ledger.draws:Draws"),
    Entry("ledger.moves:Moves"),
    Entry("ledger.weighing:Weighing"),
    Entry("miniature:Miniature", package="transformers"),
)
