"""A run as a value, and the sandbox, the warm start and the executor that carry it out."""
