"""The check of a trainer that nobody changed, which the training stage and campaigns share."""
