"""The rules of the `model` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

LAYOUT = Rule(
    "model.layout",
    (FAIL,),
    "The modules have another number of parameters, layers or visits than the plan or the config gives.",
    "Compare the modules with the config.",
)
VISITS_UNSEEN = Rule(
    "model.visits-unseen",
    (INCOMPLETE, PASS),
    "The module does not run on the meta device, so its layer visits were not counted.",
    "Leave `visits` out of `expect`, or let the module run there.",
)
ALLOCATED = Rule(
    "model.allocated",
    (FAIL,),
    "Parameters got real memory although the meta device was asked for.",
    "Do not name a device in the module's constructor.",
)
CUDA_INITIALISED = Rule(
    "model.cuda-initialised",
    (FAIL,),
    "Building the modules on the meta device initialised CUDA.",
    "Move device work out of the constructor.",
)
OTHER_CONFIG = Rule(
    "model.other-config",
    (FAIL,),
    "The config has another Git blob id than the plan expects.",
    "It is another revision, or was saved again by an editor.",
)
UNSUPPORTED = Rule(
    "model.unsupported",
    (INCOMPLETE,),
    "The oracle does not model this config, so the numerics were not checked.",
    "Check them another way, and take the entry out.",
)
CHECKPOINT = Rule(
    "model.checkpoint",
    (FAIL,),
    "The checkpoint's tensors cannot be read, or do not fit the modules.",
    "Check that the config and the weights are of one revision.",
)
WRONG_OUTPUTS = Rule(
    "model.wrong-outputs",
    (FAIL,),
    "In miniature, the outputs are not those of the float64 oracle.",
    "Compare the module with docs/model.md.",
)
WRONG_GRADIENT = Rule(
    "model.wrong-gradient",
    (FAIL,),
    "The outputs are right, but a gradient is not what finite differences give.",
    "Look for a detach, or a loop that runs without gradients.",
)
CACHE_DIFFERS = Rule(
    "model.cache-differs",
    (FAIL,),
    "Cached decoding differs from a full pass.",
    "Each loop needs keys and values of its own, and new tokens must be rotated by their own positions.",
)
PACKING_DIFFERS = Rule(
    "model.packing-differs",
    (FAIL,),
    "Packed sequences differ from separate ones.",
    "No token may attend to another sequence.",
)
RECOMPUTE_DIFFERS = Rule(
    "model.recompute-differs",
    (FAIL,),
    "Activation recomputation changes outputs or gradients.",
    "Check that recomputed layers get gradients and the same inputs.",
)
BACKENDS_DIFFER = Rule(
    "model.backends-differ",
    (FAIL,),
    "The Megatron back end gives other outputs than the oracle.",
    "Check the conversion and Megatron's settings.",
)
CONVERSION_NOT_EXACT = Rule(
    "model.conversion-not-exact",
    (FAIL,),
    "Converting to Megatron's layout and back changes parameters.",
    "Check each fused tensor's split.",
)
CONVERSION_LAYOUT = Rule(
    "model.conversion-layout",
    (FAIL,),
    "A fused tensor's rows are not in Megatron's order.",
    "Megatron holds each KV group's queries, key and value together, and all gate rows before the up rows.",
)
NOT_TRANSFORMERS = Rule(
    "model.not-transformers",
    (FAIL,),
    "On the real weights, the logits are not those of Transformers.",
    "Look for an option of the config that the modules ignore.",
)
DRAFT_CONTRACT = Rule(
    "model.draft-contract", (FAIL,), "A draft-feature export breaks its contract.", "Compare it with docs/model.md."
)
DRAFT_LOGITS = Rule(
    "model.draft-logits",
    (FAIL,),
    "The exported features, times the exported head, are not the model's logits.",
    "Check the capture point and the positions.",
)
DRAFT_PARTIAL = Rule(
    "model.draft-partial",
    (FAIL,),
    "An export did not end, and left files.",
    "Remove them, and write the manifest last.",
)
DRAFT_NOT_READY = Rule(
    "model.draft-not-ready", (WARN,), "A batch is not marked ready, so it was not checked.", "Let the export finish."
)
DRAFT_EMPTY = Rule("model.draft-empty", (INCOMPLETE,), "The export has no finished batch.", "Check the `draft` path.")
