"""A GPU's generator, which is apart from the CPU's."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from .devices import reloaded
from .table import error_of, gives


def moved_by(draw):
    """Which of the global generators it moves."""
    torch.cuda.init()
    host, gpu = torch.get_rng_state(), torch.cuda.get_rng_state()
    draw()
    moved = {"host": (host, torch.get_rng_state()), "gpu": (gpu, torch.cuda.get_rng_state())}
    return " and ".join(name for name, states in moved.items() if not torch.equal(*states)) or "neither"


def drawn(device="cuda", **named):
    return torch.rand(4, device=device, **named).tolist()


@gives(["gpu"] * 11)
def draws_on_the_gpu_move_its_generator_alone():
    ones = torch.ones(1, 2, 8, 8, device="cuda")
    draws = [
        lambda: torch.rand(2, device="cuda"),
        lambda: torch.randint(9, (2,), device=ones.device),
        lambda: torch.randn_like(ones),
        lambda: torch.empty_like(ones).normal_(),
        lambda: nn.init.kaiming_uniform_(ones.clone()),
        lambda: torch.multinomial(ones.flatten(), 1),
        lambda: torch.distributions.Categorical(ones).sample(),
        lambda: nn.Dropout(0.5)(ones),
        lambda: nn.Dropout2d(0.5)(ones),
        lambda: nn.functional.gumbel_softmax(ones),
        lambda: nn.functional.scaled_dot_product_attention(ones, ones, ones, dropout_p=0.5),
    ]
    return list(map(moved_by, draws))


@gives(["host"] * 7)
def draws_on_the_host_move_its_generator_alone():
    draws = [
        lambda: torch.rand(2),
        lambda: torch.randperm(9, device="cpu"),
        lambda: torch.randn_like(torch.ones(2)),
        lambda: torch.zeros_like(torch.ones(2)).uniform_(),
        lambda: torch.multinomial(torch.ones(4, device="cuda").cpu(), 1),
        lambda: nn.Linear(2, 2),
        lambda: list(torch.utils.data.DataLoader(range(4), shuffle=True)),
    ]
    return list(map(moved_by, draws))


@gives("host", but_stand_in="gpu")
def a_draw_from_what_the_host_computed_moves_the_hosts_generator():
    return moved_by(lambda: torch.multinomial(torch.ones(4) / 4, 1))


@gives(["neither"] * 3)
def dropout_that_is_off_and_an_own_generator_move_neither():
    ones, own = torch.ones(4, device="cuda"), torch.Generator("cuda")
    draws = [lambda: nn.Dropout(0.5).eval()(ones), lambda: nn.Dropout(0.0)(ones), lambda: drawn(generator=own)]
    return list(map(moved_by, draws))


@gives(["host and gpu", "gpu", 7])
def torchs_seed_reaches_the_gpu_and_the_gpus_does_not_reach_the_host():
    moved = [moved_by(lambda: torch.manual_seed(123)), moved_by(lambda: torch.cuda.manual_seed(7))]
    return [*moved, torch.cuda.initial_seed()]


@gives([True, False, False])
def a_seed_repeats_the_draws():
    torch.manual_seed(1)
    first, second = drawn(), drawn()
    torch.manual_seed(1)
    again = drawn()
    torch.manual_seed(2)
    return [again == first, second == first, drawn() == first]


@gives([("torch.uint8", (16,)), False, True, True])
def only_the_gpus_state_brings_its_draws_back():
    host, gpu, every = torch.get_rng_state(), torch.cuda.get_rng_state(), torch.cuda.get_rng_state_all()
    first, repeats = drawn(), []
    for restore, state in [
        (torch.set_rng_state, host),
        (torch.cuda.set_rng_state, reloaded(gpu)),
        (torch.cuda.set_rng_state_all, every),
    ]:
        restore(state)
        repeats.append(drawn() == first)
    return [(str(gpu.dtype), tuple(gpu.shape)), *repeats]


@gives(["RuntimeError", "RuntimeError", "TypeError"])
def a_state_of_another_kind_is_an_error():
    torch.cuda.init()
    return [
        error_of(torch.cuda.set_rng_state, torch.get_rng_state()),
        error_of(torch.set_rng_state, torch.cuda.get_rng_state()),
        error_of(torch.cuda.set_rng_state, torch.cuda.get_rng_state().float()),
    ]


@gives(["TypeError", "TypeError", "no error", "no error"])
def a_state_that_was_loaded_onto_the_gpu_must_be_brought_back():
    torch.cuda.init()
    host, gpu = reloaded([torch.get_rng_state(), torch.cuda.get_rng_state()], map_location="cuda")
    return [
        error_of(torch.set_rng_state, host),
        error_of(torch.cuda.set_rng_state, gpu),
        error_of(torch.set_rng_state, host.cpu()),
        error_of(torch.cuda.set_rng_state, gpu.type(torch.ByteTensor)),
    ]


@gives([True, False, True], gpus=2)
def each_gpu_has_a_generator():
    torch.manual_seed(0)
    before = [torch.cuda.get_rng_state(index) for index in range(2)]
    second = drawn("cuda:1")
    kept = [torch.equal(torch.cuda.get_rng_state(index), before[index]) for index in range(2)]
    return [*kept, drawn("cuda:0") == second]


@gives(["neither", "neither", "gpu", "host and gpu"])
def fork_rng_puts_back_the_devices_that_it_is_given():
    def forked(*arguments, **named):
        with torch.random.fork_rng(*arguments, **named):
            drawn(), drawn("cpu")

    calls = [forked, lambda: forked([0]), lambda: forked(devices=[]), lambda: forked(enabled=False)]
    return list(map(moved_by, calls))


@gives([False, True], gpus=2)
def fork_rng_leaves_other_devices_alone():
    before = [torch.cuda.get_rng_state(index) for index in range(2)]
    with torch.random.fork_rng(devices=(index for index in [1])):
        drawn("cuda:0"), drawn("cuda:1")
    return [torch.equal(torch.cuda.get_rng_state(index), before[index]) for index in range(2)]


@gives([True, True, False])
def activation_checkpointing_replays_dropout_unless_it_is_told_not_to():
    def is_replayed(**options):
        ones = torch.ones(64, device="cuda", requires_grad=True)
        kept = checkpoint(nn.Dropout(0.5), ones, **options)
        kept.sum().backward()
        return torch.equal(kept, ones.grad)

    torch.manual_seed(0)
    kinds = [{"use_reentrant": True}, {"use_reentrant": False}, {"use_reentrant": False, "preserve_rng_state": False}]
    return [is_replayed(**options) for options in kinds]


@gives([True, True])
def an_own_generator_has_a_seed_and_a_state():
    own = torch.Generator(device=torch.device("cuda")).manual_seed(3)
    state, first = own.get_state(), drawn(generator=own)
    own.set_state(state)
    return [isinstance(own, torch.Generator), drawn(generator=own) == first]


@gives("gpu")
def the_default_generator_can_be_named():
    return moved_by(lambda: drawn(generator=torch.cuda.default_generators[0]))
