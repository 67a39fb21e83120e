"""Naming devices, and moving tensors between them."""

import copy
import io
import pickle

import torch
from torch import nn

from .table import error_of, gives


def shares_memory(source, moved):
    before = source.clone()
    moved.add_(1)
    return not torch.equal(source, before)


def reloaded(value, **options):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, **options)


@gives((True, True, 0))
def there_is_a_gpu():
    return torch.cuda.is_available(), torch.cuda.device_count() > 0, torch.cuda.current_device()


@gives((True, None))
def torch_was_built_for_cuda():
    return int(torch.version.cuda.split(".")[0]) >= 11, torch.version.hip


@gives([False, True])
def cuda_starts_with_its_first_tensor():
    torch.cuda.is_available()
    before = torch.cuda.is_initialized()
    torch.ones(1, device="cuda")
    return [before, torch.cuda.is_initialized()]


@gives([("cuda", None, "cuda"), ("cuda", 1, "cuda:1"), ("cuda", 1, "cuda:1"), ("cuda", 0, "cuda:0")])
def a_device_has_a_type_and_an_index():
    named = [torch.device("cuda"), torch.device("cuda:1"), torch.device("cuda", 1), torch.device(0)]
    return [(device.type, device.index, str(device)) for device in named]


@gives([True, False, False, False, True])
def devices_compare_by_type_and_index():
    first = torch.device("cuda:0")
    others = [torch.device("cuda", 0), torch.device("cuda:1"), torch.device("cuda"), torch.device("cpu")]
    return [first == other for other in (*others, torch.ones(1, device=first).device)]


@gives((True, True, ["cuda:0"] * 2))
def a_device_is_a_torch_device_and_can_be_copied():
    device = torch.device("cuda:0")
    copies = [copy.deepcopy(device), pickle.loads(pickle.dumps(device))]
    return isinstance(device, torch.device), isinstance(torch.ones(1).device, torch.device), list(map(str, copies))


@gives(["RuntimeError"] * 4)
def a_misspelt_device_is_an_error():
    return [
        error_of(torch.device, "cuda0"),
        error_of(torch.ones, 1, device="cuda0"),
        error_of(torch.ones(1).to, "cuda:"),
        error_of(torch.ones(1).cuda, "cpu"),
    ]


@gives([0, 1, 0, 1], gpus=2)
def the_current_device_can_be_set_and_borrowed():
    seen = [torch.cuda.current_device()]
    torch.cuda.set_device("cuda:1")
    seen.append(torch.cuda.current_device())
    with torch.cuda.device(0):
        seen.append(torch.cuda.current_device())
    return [*seen, torch.cuda.current_device()]


@gives([0, 0])
def a_negative_index_leaves_the_current_device():
    torch.cuda.set_device(-1)
    with torch.cuda.device(-1):
        inside = torch.cuda.current_device()
    return [inside, torch.cuda.current_device()]


@gives([False] * 6)
def a_move_to_the_gpu_is_a_copy():
    moves = [
        lambda tensor: tensor.cuda(),
        lambda tensor: tensor.to("cuda"),
        lambda tensor: tensor.to(0, non_blocking=True),
        lambda tensor: tensor.to(device=torch.device("cuda"), dtype=torch.float32),
        lambda tensor: torch.as_tensor(tensor, device="cuda"),
        lambda tensor: tensor.pin_memory(),
    ]
    return [shares_memory(source := torch.zeros(2), move(source)) for move in moves]


@gives([False] * 4)
def a_move_to_the_host_is_a_copy():
    moves = [
        lambda tensor: tensor.cpu(),
        lambda tensor: tensor.to("cpu"),
        lambda tensor: tensor.to(torch.device("cpu")),
        lambda tensor: tensor.detach()[:1].cpu(),
    ]
    return [shares_memory(source := torch.zeros(2, device="cuda"), move(source)) for move in moves]


@gives([True] * 5)
def a_tensor_that_is_there_already_is_not_copied():
    on_host, on_gpu = torch.zeros(2), torch.zeros(2, device="cuda")
    stays = [on_gpu.cuda(), on_gpu.to("cuda"), on_gpu.to(on_gpu.device)]
    return [on_host.cpu() is on_host, on_host.to("cpu") is on_host, *(tensor is on_gpu for tensor in stays)]


@gives([3.0, 3.0])
def a_gradient_flows_back_through_moves():
    leaf = torch.ones(2, requires_grad=True)
    (3 * leaf.cuda()).cpu().sum().backward()
    return leaf.grad.tolist()


@gives((True, True, "torch.float16"))
def a_module_that_moves_keeps_its_parameters_and_their_ties():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = model[1].weight = model[0].weight
    model.cuda().cpu().to(torch.device("cuda"), torch.float16)
    return model[0].weight is weight, model[1].weight is weight, str(weight.dtype)


@gives(False)
def a_state_dict_that_was_moved_to_the_host_is_a_snapshot():
    model = nn.Linear(2, 2).cuda()
    saved = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    return shares_memory(saved["weight"], model.weight.data)


@gives([False, False, True, "cuda:0"])
def the_default_device_decides_where_tensors_are_made():
    with torch.device("cuda"):
        made = [torch.zeros(2)]
    torch.set_default_device("cuda")
    made += [torch.zeros(2), torch.zeros(2, device="cpu")]
    return [*(tensor.cpu() is tensor for tensor in made), str(torch.get_default_device())]


@gives(["meta", "meta", False])
def the_meta_device_still_works():
    with torch.device("meta"):
        layer, plain, named = nn.Linear(2, 2), torch.ones(2), torch.ones(2, device="cuda")
    return [layer.weight.device.type, plain.device.type, named.is_meta]


@gives([[1.0, 2.0]] * 6)
def a_checkpoint_can_be_mapped_to_any_device():
    places = [None, "cpu", "cuda", torch.device("cuda:0"), {"cpu": "cuda:0"}, lambda storage, _: storage.cuda(0)]
    return [reloaded(torch.tensor([1.0, 2.0]), map_location=place).tolist() for place in places]


@gives([True, False])
def map_location_decides_where_a_checkpoint_is():
    saved = torch.zeros(2, device="cuda")
    loaded = [reloaded(saved, map_location=place) for place in ("cpu", "cuda")]
    return [tensor.cpu() is tensor for tensor in loaded]


@gives([1.0, 2.0])
def a_checkpoint_from_a_gpu_can_be_loaded():
    torch.serialization.register_package(0, lambda storage: "cuda:0", lambda storage, location: None)
    return reloaded(torch.tensor([1.0, 2.0], device="cuda")).tolist()


@gives([4, 3, 2, 2])
def rarer_factories_take_a_gpu_too():
    made = [torch.blackman_window(4, device="cuda"), torch.fft.fftfreq(3, device="cuda")]
    made += [torch.cuda.FloatTensor([1, 2]), torch.ones(2).type("torch.cuda.LongTensor")]
    return list(map(len, made))


@gives([1.0, 1.0])
def torchscript_compiles_a_factory():
    def ones_beside(tensor: torch.Tensor) -> torch.Tensor:
        return torch.ones(2, device=tensor.device) + torch.zeros_like(tensor)

    return torch.jit.script(ones_beside)(torch.ones(2, device="cuda")).tolist()


@gives((True, "cuda"), but_stand_in=(False, "cpu"))
def a_tensor_says_that_it_is_on_the_gpu():
    tensor = torch.ones(1, device="cuda")
    return tensor.is_cuda, tensor.device.type


@gives(["RuntimeError", "TypeError"], but_stand_in=["no error", "no error"])
def a_tensor_on_the_wrong_device_is_an_error():
    on_gpu = torch.ones(2, device="cuda")
    return [error_of(torch.add, on_gpu, torch.ones(2)), error_of(on_gpu.numpy)]


@gives([False, False], but_stand_in=[True, True])
def a_move_is_a_copy_whatever_made_the_tensor_or_named_the_device():
    computed, made, device = torch.zeros(2) + 1, torch.zeros(2), torch.zeros(1, device="cuda").device
    return [shares_memory(computed, computed.cuda()), shares_memory(made, made.to(device))]
