"""A reward for written proofs, from judges behind an OpenAI-compatible API. docs/proofs.md has the rules."""
