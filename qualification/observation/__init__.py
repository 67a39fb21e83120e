"""Runs a command under the observer (probes/observer), and compares what two such runs did."""
