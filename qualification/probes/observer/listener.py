"""What a recorder, an experiment or an integration can hear. Each overrides only the methods that it needs."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from .events import Broken
from .patching import Hook

if TYPE_CHECKING:
    from .observer import Observer
    from .recorders.token_calls import Output, TokenCall
    from .tokens import Pass
    from .updates import Step

Method = TypeVar("Method", bound=Callable[..., Any])


class Entry(NamedTuple):
    """A line of a registry."""

    listener: str
    """As `module:Class`, within the registry's package."""
    package: str = "torch"
    """It is loaded once the program has imported this. If empty, it is loaded at once."""


def guarded(method: Method) -> Method:
    """For a method of anything that has an `observer`, where the program's own code calls it.

    A fault of ours must not look like the program's, nor leave a record that seems whole. While a CUDA graph is being
    captured the method is left out, since reading a tensor would break the capture.
    """

    @functools.wraps(method)
    def call(self: Any, /, *arguments: Any, **named: Any) -> Any:
        if self.observer.capture:
            return None
        try:
            return method(self, *arguments, **named)
        except Exception:
            self.observer.journal.park(Broken(traceback.format_exc()[-3000:]))

    return cast(Method, call)


class Listener:
    """The methods that return fields return a dataclass or None. Its fields are added to the step's line."""

    def __init__(self, observer: Observer, package: str) -> None:
        self.observer = observer
        self.package = package

    # Setting up. A warm interpreter imports libraries first, and learns what its run asks for only afterwards.

    def attach(self) -> None:
        """Once, when its package has been imported."""

    def hooks(self) -> Iterable[Hook]:
        """Those that are the same in every run."""
        return ()

    def is_wanted(self) -> bool:
        """Whether it takes part in this run. If not, it hears nothing below."""
        return True

    def check_hooks(self) -> Iterable[Hook]:
        """Those that depend on the run's settings. They are set only in a run that the harness steers."""
        return ()

    def warm_run_started(self) -> None:
        """This process was forked from a warm interpreter, and is to behave as a new one would."""

    # Forward passes. The depth of the outermost module is zero.

    def before_pass(self) -> None:
        """Before an outermost call, outside a backward pass. An exception here is the program's."""

    def module_entered(self, module: Any, arguments: Any, depth: int) -> None:
        """Any module, also one that is recomputed in a backward pass."""

    def module_left(self, module: Any, inputs: Any, output: Any, depth: int) -> None:
        """Any module, also one that is recomputed in a backward pass."""

    def training_pass_started(self, module: Any, arguments: Any) -> None:
        """An outermost call with gradients."""

    def training_pass_ended(self, inputs: Any, output: Any) -> None:
        """`inputs` holds the arguments, and then the keyword arguments."""

    def change_output(self, output: Any) -> Any:
        """Returns what takes the place of the floating-point output of a module that has parameters."""
        return output

    def layer_computed(self, module: Any, output: Any) -> None:
        """The same output, after any change."""

    def tokens_scored(self, seen: Pass) -> None:
        """After a pass over token ids without gradients."""

    def tokens_trained(self, seen: Pass) -> None:
        """After a pass over token ids with gradients."""

    def change_result(self, module: Any, output: Any, depth: int) -> Any:
        """Returns what takes the place of any module's output, outside a backward pass."""
        return output

    # Calls of a model over token ids, in the runs in which recorders/token_calls.py follows them.

    def change_positions(self, call: TokenCall, output: Output) -> Any:
        """Returns what takes the place of an output that has a vector for each position."""
        return output.tensor

    def scores_given(self, call: TokenCall, scores: Output) -> None:
        """The scores over the vocabulary, or the hidden states that a fused head will be applied to."""

    def values_given(self, call: TokenCall, values: Output) -> None:
        """One number for each position, as a critic or a reward model gives."""

    # Backward passes.

    def change_loss(self, loss: Any) -> Any:
        """Returns the tensor that is back-propagated in its place."""
        return loss

    def before_backward(self) -> None:
        """Before the outermost one is counted."""

    def backward_started(self, losses: Any) -> None:
        """The outermost one only. `losses` is empty if their values cannot be relied on."""

    def backward_ended(self) -> None:
        """The outermost one only."""

    # Optimizer steps. An update is all the steps that use one window of forward and backward passes.

    def update_due(self) -> None:
        """The next update is about to begin, unless the run has done all that were asked for."""

    def prepare_step(self, step: Step) -> None:
        """The gradient is whole, and nothing has been read yet."""

    def describe_step(self, step: Step) -> object:
        """Returns fields, before the weights move."""
        return None

    def describe_window(self) -> object:
        """Returns fields, at the first step of an update."""
        return None

    def step_ended(self) -> None:
        """Before anything is read of the new weights, and also if an overflow skipped the step."""

    def step_taken(self, step: Step) -> object:
        """Returns fields, after the weights have moved."""
        return None

    def window_closed(self) -> None:
        """An update was really made. After a step that an overflow skipped, the window stays open."""
