"""The rules of the `model` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

LAYOUT = Rule(
    "model.layout",
    (FAIL,),
    "The modules have another number of parameters, layers or visits than the plan or the config gives.",
    "Compare the modules with the config.",
    why="A dropped layer, an untied head or a missed loop gives a model that runs, but is not the one that the "
    "weights and your memory budget were made for.",
)
VISITS_UNSEEN = Rule(
    "model.visits-unseen",
    (INCOMPLETE, PASS),
    "The module does not run on the meta device, so its layer visits were not counted.",
    "Leave `visits` out of `expect`, or let the module run there.",
    why="A looped model has the same parameters however often it runs its layers, so counting those does not show a "
    "wrong number of loops.",
)
ALLOCATED = Rule(
    "model.allocated",
    (FAIL,),
    "Parameters got real memory although the meta device was asked for.",
    "Do not name a device in the module's constructor.",
    why="Sharded loading relies on building the model without memory. Otherwise each rank allocates these parameters "
    "whole, which can exhaust a node at full size.",
)
CUDA_INITIALISED = Rule(
    "model.cuda-initialised",
    (FAIL,),
    "Building the modules on the meta device initialised CUDA.",
    "Move device work out of the constructor.",
    why="A process that only wanted the model's shapes takes GPU memory, and is bound to its devices before the "
    "launcher has assigned them.",
)
OTHER_CONFIG = Rule(
    "model.other-config",
    (FAIL,),
    "The config has another Git blob id than the plan expects.",
    "It is another revision, or was saved again by an editor.",
    why="A changed value such as the rotary base still loads the same weights, and gives other outputs without an "
    "error.",
)
UNSUPPORTED = Rule(
    "model.unsupported",
    (INCOMPLETE,),
    "The oracle does not model this config, so the numerics were not checked.",
    "Check them another way, and take the entry out.",
    why="Wrong attention, positions or normalisation would not have been found for this model.",
)
CHECKPOINT = Rule(
    "model.checkpoint",
    (FAIL,),
    "The checkpoint's tensors cannot be read, or do not fit the modules.",
    "Check that the config and the weights are of one revision.",
    why="A strict load fails when the job starts. A lenient one leaves the tensors that do not fit at random values, "
    "and you train a damaged model.",
)
WRONG_OUTPUTS = Rule(
    "model.wrong-outputs",
    (FAIL,),
    "In miniature, the outputs are not those of the float64 oracle.",
    "Compare the module with docs/model.md.",
    why="Pretrained weights work only in the computation that they were trained in. A small departure can leave the "
    "text fluent while the model starts out worse.",
)
WRONG_GRADIENT = Rule(
    "model.wrong-gradient",
    (FAIL,),
    "The outputs are right, but a gradient is not what finite differences give.",
    "Look for a detach, or a loop that runs without gradients.",
    why="Inference and evaluation look right, so nothing warns you that training moves these weights in the wrong "
    "direction or not at all.",
)
CACHE_DIFFERS = Rule(
    "model.cache-differs",
    (FAIL,),
    "Cached decoding differs from a full pass.",
    "Each loop needs keys and values of its own, and new tokens must be rotated by their own positions.",
    why="Rollouts are drawn with the cache and trained without it. The samples then come from another policy than the "
    "one that is updated, which biases the gradient.",
)
PACKING_DIFFERS = Rule(
    "model.packing-differs",
    (FAIL,),
    "Packed sequences differ from separate ones.",
    "No token may attend to another sequence.",
    why="The model learns to use text from unrelated sequences, which is not there when it is sampled from or served.",
)
RECOMPUTE_DIFFERS = Rule(
    "model.recompute-differs",
    (FAIL,),
    "Activation recomputation changes outputs or gradients.",
    "Check that recomputed layers get gradients and the same inputs.",
    why="Recomputation is usually switched on only at full size, to save memory. The large run would then train "
    "otherwise than the small ones that you tested.",
)
BACKENDS_DIFFER = Rule(
    "model.backends-differ",
    (FAIL,),
    "The Megatron back end gives other outputs than the oracle.",
    "Check the conversion and Megatron's settings.",
    why="Training under Megatron would optimise another function than the one that you sample from and export.",
)
CONVERSION_NOT_EXACT = Rule(
    "model.conversion-not-exact",
    (FAIL,),
    "Converting to Megatron's layout and back changes parameters.",
    "Check each fused tensor's split.",
    why="Each export or sync of the weights alters them, so the model that you evaluate or ship is not the one that "
    "you trained.",
)
CONVERSION_LAYOUT = Rule(
    "model.conversion-layout",
    (FAIL,),
    "A fused tensor's rows are not in Megatron's order.",
    "Megatron holds each KV group's queries, key and value together, and all gate rows before the up rows.",
    why="The shapes fit, and a round trip may undo the mistake. Megatron itself would use some rows in the wrong "
    "role, such as keys for queries.",
)
NOT_TRANSFORMERS = Rule(
    "model.not-transformers",
    (FAIL,),
    "On the real weights, the logits are not those of Transformers.",
    "Look for an option of the config that the modules ignore.",
    why="People who load your weights with Transformers get another model than the one that you trained, and your "
    "starting point is not the published model.",
)
DRAFT_CONTRACT = Rule(
    "model.draft-contract",
    (FAIL,),
    "A draft-feature export breaks its contract.",
    "Compare it with docs/model.md.",
    why="The draft model's trainer relies on these shapes, positions and masks. It would fail on the export, or learn "
    "from features that belong to other tokens.",
)
DRAFT_LOGITS = Rule(
    "model.draft-logits",
    (FAIL,),
    "The exported features, times the exported head, are not the model's logits.",
    "Check the capture point and the positions.",
    why="A draft model that is trained on these features imitates something other than your model, so fewer of its "
    "tokens are accepted and speculative decoding gains less.",
)
DRAFT_PARTIAL = Rule(
    "model.draft-partial",
    (FAIL,),
    "An export did not end, and left files.",
    "Remove them, and write the manifest last.",
    why="A reader that lists the folder may take the leftover files for a whole batch, and train on data that is cut "
    "short.",
)
DRAFT_NOT_READY = Rule(
    "model.draft-not-ready",
    (WARN,),
    "A batch is not marked ready, so it was not checked.",
    "Let the export finish.",
    why="If the export has died, this batch will never be ready, and the draft model gets less data than you expect.",
)
DRAFT_EMPTY = Rule(
    "model.draft-empty",
    (INCOMPLETE,),
    "The export has no finished batch.",
    "Check the `draft` path.",
    why="Nothing shows that the exported features are right, and a draft model would have nothing to train on.",
)
