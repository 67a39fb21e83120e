"""A backward pass is seen however it is started."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from qualification.probes.observer.settings import TWIN
from support.in_process import batch, loss_of, network


def through_the_engine(loss):
    """As a pipeline does, which has freed the tensor's values by then."""
    gradient = torch.ones_like(loss)
    loss.data = torch.full((1,), torch.nan)
    torch.autograd.Variable._execution_engine.run_backward(
        tensors=(loss,),
        grad_tensors=(gradient,),
        keep_graph=False,
        create_graph=False,
        inputs=(),
        allow_unreachable=True,
        accumulate_grad=True,
    )


@pytest.mark.parametrize("backward", [torch.Tensor.backward, through_the_engine])
@pytest.mark.parametrize("reentrant", [None, True, False])
@pytest.mark.parametrize("clears", [True, False])
def test_each_backward_pass_counts_once_and_shows_what_was_left_uncleared(observe, backward, reentrant, clears):
    with observe() as watched:
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for number in range(2):
            hidden = model[:2](batch(number))
            output = model[2](hidden) if reentrant is None else checkpoint(model[2], hidden, use_reentrant=reentrant)
            backward(output.square().mean())
            optimizer.step()
            if clears:
                optimizer.zero_grad(set_to_none=False)
    last = watched.updates[1]
    assert (last.backwards, last.recomputed, len(last.stale)) == (1, reentrant is not None, 0 if clears else 4)
    assert not watched.history.bad_losses


def test_a_gradient_that_is_only_asked_for_is_no_backward_pass(observe):
    with observe() as watched:
        model, inputs = network(), batch().requires_grad_()
        loss = checkpoint(loss_of, model, inputs, use_reentrant=False)
        (slope,) = torch.autograd.grad(loss, inputs, create_graph=True)
        (loss + slope.square().sum()).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    assert (watched.updates[0].backwards, watched.updates[0].recomputed) == (1, True)


@pytest.mark.parametrize("experiments", [(), (TWIN,)])
def test_a_step_that_is_compiled_whole_computes_the_same(observe, experiments):
    def run():
        torch.compiler.reset()
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        @torch.compile(backend="aot_eager")
        def step(inputs):
            loss_of(model, inputs).backward()
            model[0].weight.grad.mul_(2)
            optimizer.step()
            optimizer.zero_grad()

        for number in range(2):
            step(batch(number))
        return [parameter.tolist() for parameter in model.parameters()]

    with observe(experiments=experiments) as watched:
        observed = run()
    assert observed == run() and [update.backwards for update in watched.updates] == [1, 1]
