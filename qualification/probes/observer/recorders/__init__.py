"""Recorders listen to the program and write events. They change nothing that it computes."""

from __future__ import annotations

from ..listener import Entry

REGISTRY = (
    Entry("imports:Imports", package=""),
    Entry("exits:Exits", package=""),
    Entry("options:Parsers", package=""),
    Entry("hand_steps:HandSteps"),
    Entry("graphs:Graphs"),
    Entry("activity:Activity"),
    Entry("identity:Identity"),
    Entry("inputs:Inputs"),
    Entry("layers:Layers"),
    Entry("weights:Weights"),
    Entry("gradients:Gradients"),
    Entry("clips:Clips"),
    Entry("modes:Modes"),
    Entry("leftovers:Leftovers"),
    Entry("losses:Losses"),
    Entry("idling:Idling"),
    Entry("directions:Directions"),
    Entry("loaders:Loaders"),
    Entry("loops:Loops"),
    Entry("saves:Saves"),
    Entry("kept:KeptState"),
    Entry("openings:Openings"),
    Entry("sampling:Sampling"),
    Entry("races:Races"),
    Entry("scoring:Scoring"),
    Entry("token_calls:TokenCalls"),
    Entry("stamps:Stamps"),
    Entry("spans:TrainedSpans"),
    Entry("schedules:Schedules"),
)
