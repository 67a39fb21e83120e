"""Collect, judge, seal; and verify, which judges again."""
