"""Checkpoints as flat maps from keys to lazy values. No torch is imported and no pickle is executed."""
