"""Moves the log-probabilities or the values that a model gives to chosen tokens, and leaves its gradient as it is."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...listener import Listener
from ...patching import Hook
from ...recorders.token_calls import Output, TokenCall, TokenCalls
from ...settings import Move

DIVERGENCES = "divergences"
"""Among a call's notes: by row and position, how far the whole distribution was moved."""
_LIKELIEST, _NEWTON_STEPS = 0.98, 12


def _text(tokens: list[int]) -> str:
    return "".join(map(chr, tokens))


def _target(logs: Tensor, token: int, shift: float) -> Tensor:
    return (logs[token] + shift).exp().clamp(max=_LIKELIEST).maximum(logs[token].exp() if shift > 0 else logs[token])


def _moved_scores(scores: Tensor, token: int, shift: float, stir: float, temperature: float) -> Tensor:
    """Stirring moves probability between the other tokens, which only a divergence over the vocabulary sees."""
    moved = scores / temperature
    target = _target(moved.log_softmax(0), token, shift)
    moved[::2] += stir
    moved[1::2] -= stir
    moved[token] = -torch.inf
    moved[token] = moved.logsumexp(0) + target.logit()
    return moved * temperature


def _moved_states(states: Tensor, head: Any, token: int, shift: float, temperature: float) -> Tensor:
    weight = head.weight.float()
    target = _target(_logs(states, head, temperature), token, shift).logit()
    for _ in range(_NEWTON_STEPS):
        chances = _logs(states, head, temperature).exp()
        slope = (weight[token] - chances @ weight) / (1 - chances[token]) / temperature
        states = states + (target - chances[token].logit()).clamp(-1, 1) * slope / slope.square().sum()
    return states


def _logs(vector: Tensor, head: Any, temperature: float) -> Tensor:
    if head is not None:
        vector = torch.nn.functional.linear(
            vector, head.weight.float(), None if head.bias is None else head.bias.float()
        )
    return (vector / temperature).log_softmax(0)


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
            for row, start, move in self._found(call, output):
                if output.tensor.shape[2] == 1:
                    self._move_values(call, offsets[row], row, start, move)
                else:
                    self._move_scores(call, output, offsets[row], row, start, move)
        return output.tensor + offsets

    def _move_values(self, call: TokenCall, offsets: Tensor, row: int, start: int, move: Move) -> None:
        """From the move's place on, as far as the row holds only padding."""
        end = start + len(self.observer.settings.texts[move.text])
        is_padded = len(call.ids[row, end:].unique()) < 2
        offsets[start + move.places[0] : None if is_padded else end] = move.shifts[0]

    def _move_scores(self, call: TokenCall, output: Output, offsets: Tensor, row: int, start: int, move: Move) -> None:
        head = self.observer.find(TokenCalls).head_for(call, output) if move.is_fused else None
        skipped, temperature = call.ids.shape[1] - len(offsets), self._temperature
        for place, shift, stir in zip(move.places, move.shifts, move.stirs):
            position = start + place - 1
            if not skipped <= position < call.ids.shape[1] - 1 or (move.is_fused and not head):
                continue
            token, vector = int(call.ids[row, position + 1]), output.tensor[row, position - skipped].float()
            if head:
                moved = _moved_states(vector, head, token, shift, temperature)
            else:
                moved = _moved_scores(vector, token, shift, stir, temperature)
            offsets[position - skipped] = (moved - vector).nan_to_num(0.0, 0.0, 0.0)
            before, after = _logs(vector, head, temperature), _logs(moved, head, temperature)
            divergence = (before.exp() * (before - after)).nansum()
            call.notes.setdefault(DIVERGENCES, {})[row, position] = float(divergence)
