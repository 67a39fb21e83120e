"""Rewards for the reference stack, and for other frameworks. The graders themselves need only the standard library."""
