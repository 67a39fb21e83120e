"""The model verdict."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from qualification.checkpoints import llama
from qualification.core import exits
from qualification.core.facts import COUNTS, NOT_SHOWN, Fact
from qualification.core.findings import INCOMPLETE, PASS, Finding, Outcome
from qualification.core.folder import Folder
from qualification.io.messages import InputError, count, some
from qualification.stages.model import collect, draft, miniature, numerics, rules
from qualification.stages.model.collect import Source
from qualification.stages.model.config import Config
from qualification.stages.model.numerics import Truth
from qualification.stages.model.records import Seen

_NOUNS = {
    "actor": "actor parameters",
    "critic": "critic parameters",
    "layers": "physical layers",
    "visits": "layer visits",
}


def judge(config: Config, folder: Folder) -> Outcome:
    model = _judge_model(config, folder) if config.has_model else Outcome()
    if not config.draft:
        return model
    export = folder.read(collect.DRAFT_FILE, draft.Export)
    findings, sound = draft.check(export, config.draft, config.draft_budget)
    coverage = [
        model.coverage,
        f"{sound} of {count(len(export.manifests), 'draft batch', 'draft batches')} keep their contract",
    ]
    limits = [
        *(NOT_SHOWN.of(model.facts) or ()),
        "A draft export was held to its contract, not to the model that it came from.",
    ]
    return Outcome([*model.findings, *findings], "; ".join(filter(None, coverage)), model.facts | NOT_SHOWN(limits))


def _judge_model(config: Config, folder: Folder) -> Outcome:
    source, findings = folder.read(collect.SOURCE_FILE, Source), []
    facts = Fact("blob", str)(source.blob)
    if config.expect.blob and not source.blob.startswith(config.expect.blob.lower()):
        ids: dict[str, Any] = {"expected": config.expect.blob, "actual": source.blob}
        findings.append(rules.OTHER_CONFIG(config.config, "the config has another Git blob id", **ids))
    if reason := miniature.unsupported(source.config):
        findings.append(rules.UNSUPPORTED(config.config, f"its numerics were not checked: {reason}"))
        if not config.build:
            return Outcome(findings, facts=facts)
    if problem := exits.call_problem(folder, "model", config.build or "the reference modules", collect.SEEN_FILE):
        return Outcome([*findings, problem], facts=facts)
    seen = folder.read(collect.SEEN_FILE, Seen)
    counts: dict[str, int | None] = {
        role: sum(map(math.prod, layout.shapes.values())) for role, layout in seen.layouts.items()
    }
    counts |= {"layers": seen.layouts["actor"].layers, "visits": seen.layouts["actor"].visits}
    findings += _layout(config, seen, counts, {} if reason else llama.parameter_counts(source.config))
    findings += _stored(config, source, seen)
    parts = [", ".join(f"{number:,} {_NOUNS[name]}" for name, number in counts.items() if number is not None)]
    parts.append(
        f"config blob {source.blob[:12]}" + (f"; {len(source.stored or ())} stored tensors" if source.stored else "")
    )
    if not reason:
        findings += _numerics(config, source, seen, folder)
        parts.append(f"in miniature, by {config.build or 'the reference modules'}: {', '.join(_checked(config))}")
        facts |= NOT_SHOWN(["Model numerics ran in float32 on a miniature of each config, not at its full size."])
    if seen.transformers:
        parts.append(
            f"{seen.transformers.logits:,} logits of the real weights against Transformers, largest gap {seen.transformers.gap or 0:.2g}"
        )
    return Outcome(findings, "; ".join(parts), facts | COUNTS({name: n for name, n in counts.items() if n is not None}))


def _checked(config: Config) -> list[str]:
    ours = ["values", "cached decoding", "recomputation", "packing", "draft export"] if not config.build else []
    return ["logits", "gradients", *ours, *["Megatron conversion"] * config.megatron]


def _layout(config: Config, seen: Seen, counts: dict[str, int | None], derived: dict[str, int]) -> Iterator[Finding]:
    planned = config.counts
    for name, found in counts.items():
        wanted = {"the plan": planned[name], "the config gives": derived.get(name)}
        wrong = next(((who, number) for who, number in wanted.items() if number not in (None, found)), None)
        if wrong and found is None:
            verdict = INCOMPLETE if planned[name] else PASS
            message = "the module does not run on the meta device, so its visits were not counted"
            yield rules.VISITS_UNSEEN(name, message, verdict)
        elif wrong:
            message = f"the modules have another number of {_NOUNS[name]} than {wrong[0]}"
            yield rules.LAYOUT(name, message, expected=f"{wrong[1]:,}", actual=f"{found:,}")
    if seen.cuda:
        yield rules.CUDA_INITIALISED("", "building the modules on the meta device initialised CUDA")
    if allocated := sum(layout.allocated for layout in seen.layouts.values()):
        message = f"{count(allocated, 'parameter')} got real memory, although the meta device was asked for"
        yield rules.ALLOCATED("", message)


def _stored(config: Config, source: Source, seen: Seen) -> Iterator[Finding]:
    if source.damage:
        yield rules.CHECKPOINT(config.config, "its weights cannot be read", actual=source.damage)
    if source.stored is None:
        return
    role = "critic" if "output_layer.weight" in source.stored and "critic" in seen.layouts else "actor"
    wanted, stored = seen.layouts[role].shapes, {k: v for k, v in source.stored.items() if not k.endswith(".inv_freq")}
    if source.config.get("tie_word_embeddings") and "lm_head.weight" in stored:
        wanted = {"lm_head.weight": wanted.get("model.embed_tokens.weight", []), **wanted}
    wrong = [name for name in {**wanted, **stored} if wanted.get(name) != stored.get(name)]
    if wrong:
        message = f"{count(len(wrong), 'tensor')} of the checkpoint and the {role}'s modules do not fit: {some(wrong)}"
        expected = str(wanted.get(wrong[0], "absent"))
        yield rules.CHECKPOINT(wrong[0], message, expected=expected, actual=str(stored.get(wrong[0], "absent")))


def _numerics(config: Config, source: Source, seen: Seen, folder: Folder) -> Iterator[Finding]:
    """The first of each rule. Other ways of running a module are looked at only if the plain one is right."""
    found: list[Finding] = []
    try:
        for role in ("actor",) if config.build else collect.ROLES:
            truth = Truth(source.miniature, role)
            found += (wrong := list(numerics.plain(truth, seen.passes[role])))
            if not wrong and not config.build:
                found += numerics.variants(truth, seen.variants[role])
                if config.megatron:
                    found += numerics.megatron(truth, seen.megatron[role])
    except KeyError as error:
        raise InputError(f"{folder.place(collect.SEEN_FILE)}: it has no measurement of the {error}") from None
    if not found and not config.build:
        found += draft.check(folder.read(collect.OWN_DRAFT_FILE, draft.Export), "the reference export", None)[0]
        selected = np.concatenate([Truth(source.miniature, "actor").outputs(piece)[:-1] for piece in miniature.PIECES])
        message = "the exported features, times the exported head, are not the model's logits"
        found += numerics.differs(rules.DRAFT_LOGITS, "the reference export", message, selected, seen.exported or [])
    real = seen.transformers
    if config.transformers and not (
        real and real.gap is not None and real.size and real.gap <= numerics.TOLERANCE * real.size
    ):
        sizes = f"a gap of {real.gap} among logits of up to {real.size}" if real else "no measurement"
        message = "on the real weights, the logits are not Transformers'"
        found.append(rules.NOT_TRANSFORMERS(config.config, message, actual=sizes))
    yield from {finding.rule: finding for finding in reversed(found)}.values()
