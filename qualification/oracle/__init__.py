"""Float64 NumPy answers for objectives, advantages and divergences.

Gradients are derived by hand, and nothing here is shared with the implementations that it judges, so agreement
between the two is evidence.
"""
