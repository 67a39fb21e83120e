"""An oracle's parameters, as a plan writes them."""

import inspect
from collections.abc import Callable, Mapping

from qualification.io import tables
from qualification.oracle.answer import Answer

Setting = bool | float | str
Settings = Mapping[str, Setting]

REDUCTIONS = {
    "sample": "the mean over each sample's tokens, then over all samples",
    "token": "the per-token mean, in which a fully masked sample counts as one token",
    "token-mean": "the per-token mean",
    "nonempty-sample": "the mean over each sample's tokens, then over the samples that have any",
    "sample-sum": "the sum over each sample's tokens, then the mean over samples",
    "sum": "the plain sum",
}
CHOICES = {"anchor": ("rollout", "old"), "reduction": tuple(REDUCTIONS)}
_MAY_BE_ZERO = ("dual_clip", "weight_low", "min_p", "error_threshold", "clamp", "eps", "gamma", "lam", "kl")


def word(text: str) -> str:
    return text.lower().replace("_", "-")


def defaults_of(oracle: Callable[..., Answer]) -> dict[str, Setting]:
    parameters = inspect.signature(oracle).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def given(definition: str, defaults: Settings, parameters: Settings, reduction: str) -> dict[str, Setting]:
    """`clip` and `delta` set both of their sides, unless one is named too."""
    found = {name.lower().replace("-", "_"): value for name, value in parameters.items()}
    for both in ("clip", "delta"):
        if both in found and f"{both}_low" in defaults:
            found = dict.fromkeys((f"{both}_low", f"{both}_high"), found.pop(both)) | found
    if reduction:
        found["reduction"] = reduction
    for name in found.keys() - defaults.keys():
        advice = tables.suggestion(name, list(defaults)) if defaults else "it has none"
        raise ValueError(f"{definition} has no parameter `{name}`; {advice}")
    return {name: _checked(name, value, defaults[name]) for name, value in found.items()}


def _checked(name: str, value: Setting, default: Setting) -> Setting:
    if isinstance(default, str):
        if name in CHOICES and word(str(value)) not in CHOICES[name]:
            raise ValueError(f"`{name}` cannot be {value!r}; {tables.suggestion(word(str(value)), CHOICES[name])}")
        return word(str(value))
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise ValueError(f"`{name}` must be true or false")
        return value
    if isinstance(value, bool | str) or not 0 <= value <= 1e30 or not (value or name in _MAY_BE_ZERO):
        raise ValueError(f"`{name}` must be a finite number {'of at least' if name in _MAY_BE_ZERO else 'above'} 0")
    return value


def check_together(settings: dict[str, Setting]) -> None:
    numbers = {name: value for name, value in settings.items() if isinstance(value, float)}
    if 0 < numbers.get("dual_clip", 0) <= 1:
        raise ValueError("`dual_clip` must be above 1, or 0 for none")
    if numbers.get("weight_low", 0) > numbers.get("weight_high", 0):
        raise ValueError("`weight_low` must not be above `weight_high`")
    for name in ("gamma", "lam", "min_p"):
        if numbers.get(name, 0) > 1:
            raise ValueError(f"`{name}` must be at most 1")


def spelt(settings: Settings) -> str:
    """As a plan would write them."""

    def text(value: Setting) -> str:
        if isinstance(value, str):
            return f'"{value}"'
        return str(value).lower() if isinstance(value, bool) else f"{value:g}"

    return ", ".join(f"{name} = {text(value)}" for name, value in settings.items())
