"""A small but real RL stack. It runs in the subject's interpreter and needs only torch there."""
