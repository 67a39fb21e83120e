"""The reference trainer on Megatron Core's layers, DDP, optimizer, scheduler and distributed checkpoints."""
