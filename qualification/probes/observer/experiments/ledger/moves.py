"""Moves the log-probabilities or the values that a model gives to chosen tokens, and leaves its gradient as it is."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from ...listener import Listener
from ...patching import Hook
from ...recorders.token_calls import Output, TokenCall, TokenCalls
from ...settings import Move

DIVERGENCES = "divergences"
"""Among a call's notes: by row and position, how far the whole distribution was moved."""
_LIKELIEST, _NEWTON_STEPS = 0.98, 8


def _text(tokens: list[int]) -> str:
    return "".join(map(chr, tokens))


class _Token(NamedTuple):
    row: int
    position: int
    shift: float
    stir: float


def _targets(logs: Tensor, tokens: Tensor, shifts: Tensor) -> Tensor:
    """The log-odds that the tokens are to have. Each argument has a row for each token."""
    chances = logs.gather(1, tokens).exp()
    return (chances * shifts.exp()).minimum(chances.clamp(min=_LIKELIEST)).logit()


def _moved_scores(scores: Tensor, tokens: Tensor, shifts: Tensor, stirs: Tensor) -> Tensor:
    """Stirring moves probability between the other tokens, which only a divergence over the vocabulary sees."""
    targets, moved = _targets(scores.log_softmax(1), tokens, shifts), scores.clone()
    moved[:, ::2] += stirs
    moved[:, 1::2] -= stirs
    others = moved.scatter(1, tokens, -torch.inf).logsumexp(1, keepdim=True)
    return moved.scatter(1, tokens, others + targets)


def _moved_states(states: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, shifts: Tensor) -> Tensor:
    """Behind a fused head only its input can be changed. Newton's method finds one that gives the token its target."""
    targets = _targets(linear(states, weight, bias).log_softmax(1), tokens, shifts)
    for _ in range(_NEWTON_STEPS):
        chances = linear(states, weight, bias).softmax(1)
        own = chances.gather(1, tokens)
        slopes = (weight[tokens[:, 0]] - chances @ weight) / (1 - own)
        states = states + (targets - own.logit()).clamp(-1, 1) * slopes / slopes.square().sum(1, keepdim=True)
    return states


class Moves(Listener):
    def is_wanted(self) -> bool:
        trial = self.observer.settings.trial
        return bool(trial and trial.moves)

    def check_hooks(self) -> Iterator[Hook]:
        trial, texts = self.observer.settings.trial, self.observer.settings.texts
        assert trial
        self._temperature = trial.temperature
        self._moves: dict[tuple[str, int], list[tuple[str, Move]]] = collections.defaultdict(list)
        for move in sorted(trial.moves, key=lambda move: -len(texts[move.text])):
            self._moves[move.site, move.output].append((_text(texts[move.text]), move))
        return iter(())

    def _found(self, call: TokenCall, output: Output) -> Iterator[tuple[int, int, Move]]:
        """The row and the place at which each move's tokens start. Masks and positions are not known yet."""
        clock = self.observer.find(TokenCalls).clock()
        moves = [pair for pair in self._moves[call.site, output.number] if pair[1].since <= clock < pair[1].until]
        for row, tokens in enumerate(map(_text, call.ids.tolist() if moves else ())):
            taken: set[int] = set()
            for text, move in moves:
                starts = (
                    [start for start in range(len(tokens)) if tokens.startswith(text, start)] if text in tokens else []
                )
                if tokens.endswith(text[:-1]):  # The last target may have been left out of the inputs.
                    starts.append(len(tokens) + 1 - len(text))
                for start in (start for start in starts if start not in taken):
                    taken.update(range(start, start + len(text)))
                    yield row, start, move

    def change_positions(self, call: TokenCall, output: Output) -> Any:
        if (call.site, output.number) not in self._moves:
            return output.tensor
        with torch.no_grad(), torch.autocast(output.tensor.device.type, enabled=False):
            offsets = torch.zeros_like(output.tensor)
            found = list(self._found(call, output))
            if output.tensor.shape[2] == 1:
                for row, start, move in found:
                    self._move_values(call, offsets[row], row, start, move)
            elif found:
                self._move_scores(call, output, offsets, found)
        return output.tensor + offsets

    def _move_values(self, call: TokenCall, offsets: Tensor, row: int, start: int, move: Move) -> None:
        """From the move's place on, as far as the row holds only padding."""
        end = start + len(self.observer.settings.texts[move.text])
        is_padded = len(call.ids[row, end:].unique()) < 2
        offsets[start + move.places[0] : None if is_padded else end] = move.shifts[0]

    def _move_scores(
        self, call: TokenCall, output: Output, offsets: Tensor, found: list[tuple[int, int, Move]]
    ) -> None:
        skipped = call.ids.shape[1] - offsets.shape[1]  # The model may give scores for the last positions only.
        chosen = [
            _Token(row, start + place - 1, shift, stir)
            for row, start, move in found
            for place, shift, stir in zip(move.places, move.shifts, move.stirs)
            if skipped <= start + place - 1 < call.ids.shape[1] - 1
        ]
        is_fused = found[0][2].is_fused
        head = self.observer.find(TokenCalls).head_for(call, output) if is_fused else None
        if not chosen or (is_fused and not head):
            return
        rows, positions = [token.row for token in chosen], [token.position - skipped for token in chosen]
        vectors = output.tensor[rows, positions].float()
        tokens = call.ids[rows, [token.position + 1 for token in chosen]].to(vectors.device).long()[:, None]
        shifts, stirs = vectors.new_tensor([[token.shift, token.stir] for token in chosen]).split(1, 1)
        if head:
            weight = head.weight.float() / self._temperature
            bias = None if head.bias is None else head.bias.float() / self._temperature
            moved = _moved_states(vectors, weight, bias, tokens, shifts)
            before, after = (linear(states, weight, bias).log_softmax(1) for states in (vectors, moved))
        else:
            moved = _moved_scores(vectors / self._temperature, tokens, shifts, stirs) * self._temperature
            before, after = ((scores / self._temperature).log_softmax(1) for scores in (vectors, moved))
        offsets[rows, positions] = (moved - vectors).nan_to_num(0.0, 0.0, 0.0).to(offsets.dtype)
        divergences = (before.exp() * (before - after)).nansum(1).tolist()
        call.notes[DIVERGENCES] = {(token.row, token.position): each for token, each in zip(chosen, divergences)}
