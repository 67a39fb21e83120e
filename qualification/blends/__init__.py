"""Prepares the RL data blends: placeholders resolved, splits cut, and a manifest of what went in and came out."""
