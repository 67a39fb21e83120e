"""Autocast and the scaler of gradients."""

import torch
from torch import nn
from torch.nn import functional

from .table import error_of, gives


def ones(dtype=torch.float32):
    return torch.ones(2, 2, dtype=dtype, device="cuda")


def types(*tensors):
    return [str(tensor.dtype).removeprefix("torch.") for tensor in tensors]


@gives(["float16", "float16", "bfloat16", "bfloat16"])
def autocast_is_to_float16_unless_a_type_is_named():
    made = []
    for context in (torch.autocast("cuda"), torch.cuda.amp.autocast(), torch.autocast("cuda", torch.bfloat16)):
        with context:
            made.append(ones() @ ones())
    with torch.autocast(ones().device.type, dtype=torch.bfloat16):
        return types(*made, functional.linear(ones(), ones()))


@gives(["float32"] * 10)
def autocast_raises_these_to_float32():
    half = ones(torch.bfloat16)
    with torch.autocast("cuda", torch.bfloat16):
        made = [half.softmax(-1), half.log_softmax(-1), half.sum(), half.cumsum(0), half.exp(), half**2, half.norm()]
        made += [half.logsumexp(-1), functional.layer_norm(half, [2])]
        return types(*made, functional.cross_entropy(half, torch.zeros(2, dtype=torch.long, device="cuda")))


@gives(["bfloat16"] * 4)
def autocast_leaves_these_as_they_are():
    half = ones(torch.bfloat16)
    with torch.autocast("cuda", torch.bfloat16):
        return types(half.relu(), half.mean(), half + half, half.sum(dtype=torch.bfloat16))


@gives(["bfloat16"] * 2, but_stand_in=["float32"] * 2)
def autocast_leaves_what_only_the_cpus_would_raise():
    half = ones(torch.bfloat16)
    with torch.autocast("cuda", torch.bfloat16):
        return types(half.trace(), functional.pad(half[None], (1, 1), "reflect"))


@gives(["float32", "float64", "int64"])
def autocast_widens_mixed_inputs_and_spares_doubles_and_integers():
    with torch.autocast("cuda"):
        mixed = torch.dot(ones()[0], ones(torch.float16)[0])
        return types(mixed, ones(torch.float64) @ ones(torch.float64), ones(torch.int64).sum())


@gives(["float32", "bfloat16", "bfloat16"])
def autocast_can_be_nested():
    with torch.autocast("cuda", torch.bfloat16):
        with torch.autocast("cuda", enabled=False):
            off = ones() @ ones()
        with torch.autocast("cuda"):
            inherited = ones() @ ones()
        return types(off, inherited, ones() @ ones())


@gives(["float32"])
def autocast_to_float32_raises_halves():
    with torch.autocast("cuda", torch.float32):
        return types(ones(torch.bfloat16) @ ones())


@gives([(False, torch.float16), (True, torch.bfloat16)])
def autocast_can_be_asked_about():
    outside = torch.is_autocast_enabled(), torch.get_autocast_dtype("cuda")
    with torch.autocast("cuda", torch.bfloat16):
        return [outside, (torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda"))]


@gives("RuntimeError")
def autocast_refuses_binary_cross_entropy():
    with torch.autocast("cuda"):
        return error_of(functional.binary_cross_entropy, ones() / 2, ones())


@gives(["float32"], but_stand_in=["bfloat16"])
def the_cpus_autocast_does_not_reach_the_gpu():
    with torch.autocast("cpu", torch.bfloat16):
        return types(ones() @ ones())


@gives(["float32", "float32"])
def a_custom_function_can_ask_for_float32():
    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(context, tensor):
            return tensor @ tensor

    class Older(torch.autograd.Function):
        @staticmethod
        @torch.cuda.amp.custom_fwd(cast_inputs=torch.float32)
        def forward(context, tensor):
            return tensor @ tensor

    with torch.autocast("cuda"):
        return types(Square.apply(ones(torch.float16)), Older.apply(ones(torch.float16)))


@gives([[(65536.0, 0.5, 65536.0), (float("inf"), 0.5, 32768.0)]] * 2)
def the_scaler_scales_and_skips_a_step_that_overflowed():
    def steps(scaler):
        weight = nn.Parameter(torch.ones(1, device="cuda"))
        optimizer = torch.optim.SGD([weight], 0.5)
        for slope in (1.0, float("inf")):
            optimizer.zero_grad()
            scaler.scale((slope * weight).sum()).backward()
            scaled = weight.grad.item()
            scaler.step(optimizer)
            scaler.update()
            yield scaled, weight.item(), scaler.get_scale()

    return [list(steps(scaler)) for scaler in (torch.amp.GradScaler("cuda"), torch.cuda.amp.GradScaler())]


@gives((False, 1.0, {}))
def a_scaler_that_is_off_does_nothing():
    scaler = torch.cuda.amp.GradScaler(enabled=False)
    return scaler.is_enabled(), scaler.scale(ones())[0, 0].item(), scaler.state_dict()


@gives([0.9, 0.9, 0.9])
def adam_can_be_fused_or_capturable():
    def stepped(**options):
        weight = nn.Parameter(torch.ones(1, device="cuda"))
        weight.sum().backward()
        torch.optim.Adam([weight], 0.1, **options).step()
        return round(weight.item(), 4)

    return [stepped(fused=True), stepped(foreach=True), stepped(capturable=True)]


@gives([["bfloat16", "bfloat16"], [65536.0], [64.0]])
def a_large_product_in_bfloat16_is_summed_in_float32():
    left = torch.ones(4, 65536, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    product = left @ torch.ones(65536, 64, dtype=torch.bfloat16, device="cuda")
    product.sum().backward()
    return [types(product, left.grad), product.float().unique().tolist(), left.grad.float().unique().tolist()]
