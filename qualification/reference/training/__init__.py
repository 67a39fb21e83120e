"""The training loop and its parts: rollouts, losses, optimizers, ranks and storage."""
