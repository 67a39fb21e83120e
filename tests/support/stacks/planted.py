"""Faults for verl's workers, which import this as `actor_rollout_ref.model.external_lib`. $PLANTED names one."""

import os

import torch
from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

LEFT_OUT = "model.layers.0.mlp.up_proj.weight"
every_weight = FSDPEngine.get_per_tensor_param
synced = []


def all_but_one(engine, *arguments, **named):
    weights, adapter = every_weight(engine, *arguments, **named)
    return (pair for pair in weights if pair[0] != LEFT_OUT), adapter


def of_the_last_sync(engine, *arguments, **named):
    weights, adapter = every_weight(engine, *arguments, **named)
    synced.append([(name, tensor.clone()) for name, tensor in weights])
    return iter(synced[-2:][0]), adapter


if os.environ["PLANTED"] == "late sync":
    FSDPEngine.get_per_tensor_param = of_the_last_sync
if os.environ["PLANTED"] == "sync":
    FSDPEngine.get_per_tensor_param = all_but_one
if os.environ["PLANTED"] == "scheduler":
    torch.optim.lr_scheduler.LambdaLR.load_state_dict = lambda scheduler, state: None
