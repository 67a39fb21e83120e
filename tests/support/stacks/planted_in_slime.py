"""Faults and an adaptation for slime, which calls these by its own options for custom functions."""

import torch

LEFT_OUT = "model.layers.0.mlp.up_proj.weight"


def leave_out_a_weight(args):
    from slime.backends.megatron_utils.update_weight import hf_weight_iterator_direct as sync

    convert = sync.convert_to_hf
    sync.convert_to_hf = lambda *given, **named: [pair for pair in convert(*given, **named) if pair[0] != LEFT_OUT]


def for_newer_torch(args):
    """slime's wrapper of a process group knows these two only by their names in an older torch."""
    from slime.utils.reloadable_process_group import ReloadableProcessGroup as Group

    Group.all_gather_single, Group.reduce_scatter_single = Group._allgather_base, Group._reduce_scatter_base


def mix_the_groups(args, samples):
    """A rollout has each prompt's replies together, and this takes them to be interleaved."""
    paid = [sample.reward for sample in samples]
    rewards = torch.tensor(paid).view(args.n_samples_per_prompt, -1)
    return paid, ((rewards - rewards.mean(0)) / (rewards.std(0) + 1e-6)).flatten().tolist()
