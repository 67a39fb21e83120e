"""The model, and what is made from it."""

from qualification.reference.model.transformer import Actor, Critic, initialise

__all__ = ["Actor", "Critic", "initialise"]
