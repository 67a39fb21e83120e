"""Follows forward and backward passes, and tells the listeners of them."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import torch
from torch._compile import _disable_dynamo
from torch.nn.modules import module as modules

from . import tensors, tokens
from .heads import Head
from .listener import Listener, Method, guarded
from .patching import Hook

if TYPE_CHECKING:
    from .observer import Observer


_ORIGINAL = "_qualify_original"
"""An attribute of each replica that `nn.DataParallel` makes of a module."""


def quietly(method: Method) -> Method:
    """The method runs outside autograd and the compiler, and as our own fault if it breaks."""
    return cast(Method, _disable_dynamo(guarded(torch.no_grad()(method))))


def on_gradient(output: Any, action: Callable[[Any], None]) -> None:
    """Calls `action` whenever a gradient reaches one of the tensors in `output`."""
    for tensor in tensors.within(output):
        if tensor.grad_fn is not None and not torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor.register_hook(action)


def _replicate(original: Callable[..., Any], module: Any) -> Any:
    """A replica has no parameters, and lasts for one call. So the listeners are told of the module that it stands for."""
    replica = original(module)
    vars(replica)[_ORIGINAL] = module
    return replica


@dataclass
class Window:
    """The passes from one update to the next."""

    called: set[int] = field(default_factory=set)
    """The ids of the modules that were called with gradients."""
    backwards: int = 0


class _Thread(threading.local):
    depth = 0
    outermost: Any = None
    trains = False
    """The outermost call is one with gradients."""
    hidden = False
    serves: list[tokens.Pass] | None = None
    """In a thread that runs a replica for another thread's call, where its pass over tokens is to be left."""
    losses: Any = ()
    """What `torch.autograd.backward` was given, until the engine takes it."""

    def __init__(self) -> None:
        self.seen = tokens.Pass()


class Passes(Listener):
    def __init__(self, observer: Observer) -> None:
        super().__init__(observer, "torch")
        self.window = Window()
        self.keeps_trained_outputs = False
        """Whether a pass over tokens also keeps outputs that need a gradient. That costs memory, so it has to be asked for."""
        self.returned: dict[int, Any] = {}
        """By the id of each weight, the gradient that the last backward pass gave to the program and not to the weight."""
        self.heads: weakref.WeakKeyDictionary[Any, Head] = weakref.WeakKeyDictionary()
        self._thread = _Thread()
        self._of_replicas: dict[int, list[tokens.Pass]] = {}
        """By thread, for each outermost call that is under way, the passes over tokens that its replicas have made."""

    def attach(self) -> None:
        # The compiler traces hooks. To it these two do nothing, so it compiles what it would have without them.
        def before_call(module: Any, arguments: Any) -> None:
            if not torch.compiler.is_compiling() and not torch._C._is_tracing() and not self._thread.hidden:
                if not self._thread.depth and not self.in_backward and _ORIGINAL not in vars(module):
                    for listener in self.observer.hearing(Listener.before_pass):
                        listener.before_pass()
                self._enter(module, arguments)

        def after_call(module: Any, *inputs_and_output: Any) -> Any:
            if not torch.compiler.is_compiling() and not torch._C._is_tracing() and not self._thread.hidden:
                return self._leave(module, inputs_and_output[:-1], inputs_and_output[-1])
            return None

        class Engine(torch._C._ImperativeEngine):
            """Every backward pass starts here, also one that a library starts without `torch.autograd.backward`."""

            def run_backward(engine, /, *arguments: Any, **named: Any) -> Any:
                return self._run_engine(super().run_backward, *arguments, **named)

        self.observer.patches.set(torch.autograd.Variable, "_execution_engine", Engine())
        on_undo = self.observer.patches.on_undo
        on_undo(modules.register_module_forward_pre_hook(before_call).remove)
        if hasattr(modules, "_global_forward_hooks_with_kwargs"):
            on_undo(modules.register_module_forward_hook(after_call, with_kwargs=True, always_call=True).remove)
            on_undo(modules._global_forward_hooks_with_kwargs.clear)
        else:
            self.observer.cannot_see("inputs that are passed by keyword, which this release of torch hides from hooks")
            on_undo(modules.register_module_forward_hook(after_call, always_call=True).remove)

    def hooks(self) -> Iterator[Hook]:
        yield Hook("torch.autograd:backward", self._backward)
        yield Hook("torch.nn:Module._replicate_for_data_parallel", _replicate)

    @property
    def in_backward(self) -> bool:
        """Whether autograd is running this code, in whichever thread."""
        return bool(torch._C._current_graph_task_id() != -1)

    @property
    def seen(self) -> tokens.Pass:
        """What the outermost call that is under way has done with tokens so far."""
        return self._thread.seen

    @property
    def outermost(self) -> Any:
        return self._thread.outermost

    @property
    def has_embedded_tokens(self) -> bool:
        """Within the outermost call that is under way."""
        return self._thread.seen.ids is not None

    @property
    def is_echo(self) -> bool:
        """Another rank sees the same rows and scores, and speaks for both."""
        return any(head.is_echo for head in self.heads.values())

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """For passes that the observer itself makes."""
        self._thread.hidden = True
        try:
            yield
        finally:
            self._thread.hidden = False

    def _start_call(self, module: Any) -> None:
        """A replica is the outermost module of its thread, but is a part of the call that made it."""
        callers = list(self._of_replicas.values())
        if callers and _ORIGINAL in vars(module):
            self._thread.serves = callers[-1]
        else:
            self._of_replicas[threading.get_ident()] = []

    @guarded
    def _enter(self, module: Any, arguments: Any) -> None:
        thread, hearing = self._thread, self.observer.hearing
        if not thread.depth:
            thread.outermost = module
            self._start_call(module)
        module, depth = vars(module).get(_ORIGINAL, module), thread.depth + (thread.serves is not None)
        thread.depth += 1
        for listener in hearing(Listener.module_entered):
            listener.module_entered(module, arguments, depth)
        if self.in_backward or not torch.is_grad_enabled():  # A recomputed block is not a model in its own right.
            return
        self.window.called.add(id(module))
        if not depth:
            thread.trains = True
            for listener in hearing(Listener.training_pass_started):
                listener.training_pass_started(module, arguments)

    @guarded
    def _leave(self, module: Any, inputs: Any, given: Any) -> Any:
        thread, hearing = self._thread, self.observer.hearing
        thread.depth = max(thread.depth - 1, 0)
        module, depth = vars(module).get(_ORIGINAL, module), thread.depth + (thread.serves is not None)
        for listener in hearing(Listener.module_left):
            listener.module_left(module, inputs, given, depth)
        trained = not depth and thread.trains
        if trained:
            thread.trains = False
            for listener in hearing(Listener.training_pass_ended):
                listener.training_pass_ended(inputs, given)
        output = given
        if module._parameters and isinstance(output, torch.Tensor) and output.is_floating_point():
            for listener in hearing(Listener.change_output):
                output = listener.change_output(output)
            for listener in hearing(Listener.layer_computed):
                listener.layer_computed(module, output)
        if not self.in_backward:
            head = self.heads.get(module) if self.heads else None
            result = head.to_rows(output) if head else output
            thread.seen.note(module, inputs, result, thread.depth, self.keeps_trained_outputs)
            for listener in hearing(Listener.change_result):
                result = listener.change_result(module, result, thread.depth)
            output = head.from_rows(result, output) if head else result
        if not thread.depth:
            self._end_call(trained)
        return None if output is given else output

    def _end_call(self, trained: bool) -> None:
        thread = self._thread
        mine, thread.seen, thread.outermost = thread.seen, tokens.Pass(), None
        if thread.serves is not None:
            thread.serves.append(mine)
            thread.serves = None
            return
        found = [seen for seen in (mine, *self._of_replicas.pop(threading.get_ident(), ())) if seen.ids is not None]
        for seen in sorted(found, key=lambda seen: seen.ids.get_device()):  # Threads end in any order.
            if trained:
                for listener in self.observer.hearing(Listener.tokens_trained):
                    listener.tokens_trained(seen)
            else:
                for listener in self.observer.hearing(Listener.tokens_scored):
                    listener.tokens_scored(seen)

    def _backward(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """Only here are the losses sure to hold their values. Those who call the engine itself have often freed them."""
        if self.in_backward:
            return original(*arguments, **named)
        self._thread.losses = arguments[0] if arguments else named.get("tensors")
        if arguments and isinstance(arguments[0], torch.Tensor):
            for listener in self.observer.hearing(Listener.change_loss):
                arguments = (listener.change_loss(arguments[0]), *arguments[1:])
        try:
            return original(*arguments, **named)
        finally:
            self._thread.losses = ()

    def _run_engine(self, run: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        accumulates = named.get("accumulate_grad", len(arguments) > 6 and arguments[6])
        if self.in_backward:
            return run(*arguments, **named)
        if not accumulates:
            return self._run_for_gradients(run, *arguments, **named)
        if self.observer.capture:
            self.observer.capture.backwards += 1
        self._start_backward(self._thread.losses)
        try:
            return run(*arguments, **named)
        finally:
            self._end_backward()

    def _run_for_gradients(self, run: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """`torch.autograd.grad` adds to no parameter's gradient. It counts only where a step by hand may use its result."""
        if len(arguments) < 5 or self.observer.models.has_optimizer or self.observer.capture:
            return run(*arguments, **named)
        losses, _, _, is_differentiable, wanted = arguments[:5]
        are_leaves = all(isinstance(tensor, torch.Tensor) and tensor.is_leaf for tensor in wanted)
        are_weights = len(wanted) > 1 or any(isinstance(tensor, torch.nn.Parameter) for tensor in wanted)
        if is_differentiable or not (are_leaves and are_weights) or torch._C._are_functorch_transforms_active():
            return run(*arguments, **named)
        self._start_backward(losses)
        try:
            gradients = run(*arguments, **named)
            self.returned = {id(weight): gradient for weight, gradient in zip(wanted, gradients)}
            return gradients
        finally:
            self._end_backward()

    def gradient_of(self, weight: Any) -> Any:
        return self.returned.get(id(weight), weight.grad)

    @quietly
    def _start_backward(self, losses: Any) -> None:
        for listener in self.observer.hearing(Listener.before_backward):
            listener.before_backward()
        self.returned = {}
        self.window.backwards += 1
        for listener in self.observer.hearing(Listener.backward_started):
            listener.backward_started(losses)

    @quietly
    def _end_backward(self) -> None:
        for listener in self.observer.hearing(Listener.backward_ended):
            listener.backward_ended()
