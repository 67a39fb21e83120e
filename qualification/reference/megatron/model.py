"""The looped actor and critic, from Megatron's embedding, transformer block and output layer."""

from typing import Any

import torch
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.transformer.transformer_config import TransformerConfig
from torch import Tensor, nn

from qualification.reference.config import ModelConfig
from qualification.reference.megatron import convert
from qualification.reference.model.transformer import Actor, Critic

VOCAB_MULTIPLE = 8


class LoopedGPT(GPTModel):  # type: ignore[misc]
    def __init__(self, source: Actor | Critic) -> None:
        """With the weights, device and dtype of a reference model."""
        shape, weight = source.model.config, source.model.norm.weight
        config = TransformerConfig(
            num_layers=shape.layers,
            hidden_size=shape.hidden_size,
            ffn_hidden_size=shape.intermediate_size,
            num_attention_heads=shape.heads,
            num_query_groups=shape.kv_heads,
            kv_channels=shape.head_dim,
            normalization="RMSNorm",
            layernorm_epsilon=shape.norm_eps,
            gated_linear_unit=True,
            activation_func=nn.functional.silu,
            add_bias_linear=False,
            attention_dropout=0.0,
            hidden_dropout=0.0,
            use_cpu_initialization=True,
            perform_initialization=False,
            params_dtype=weight.dtype,
        )
        padded = -(-shape.vocab_size // VOCAB_MULTIPLE) * VOCAB_MULTIPLE
        critic = isinstance(source, Critic)
        super().__init__(
            config,
            get_gpt_layer_local_spec(normalization="RMSNorm"),
            vocab_size=padded,
            max_sequence_length=1,  # Only learnt position embeddings use it.
            position_embedding_type="rope",
            rotary_base=shape.rope_theta,
            share_embeddings_and_output_weights=shape.tied or critic,  # Shared, the unused head has no weight.
        )
        self.shape: ModelConfig = shape
        self.value_head = nn.Linear(shape.hidden_size, 1, bias=False, dtype=weight.dtype) if critic else None
        self.to(weight.device)
        weights = convert.to_megatron({name: p.detach() for name, p in source.named_parameters()}, shape, padded)
        with torch.no_grad():
            for name, parameter in self.named_parameters():
                parameter.copy_(weights[name])

    def forward(self, tokens: Tensor) -> Any:
        """[B,S] tokens to [B,S,V] logits or [B,S] values. Megatron's own layers put the sequence first."""
        length = tokens.shape[1]
        hidden = self.embedding(input_ids=tokens, position_ids=None)
        future = torch.ones(1, 1, length, length, dtype=torch.bool, device=tokens.device).triu(1)
        rotation = self.rotary_pos_emb(length)
        for _ in range(self.shape.loops):  # The block ends with the final norm.
            hidden = self.decoder(hidden_states=hidden, attention_mask=future, rotary_pos_emb=rotation)
        if self.value_head:
            return self.value_head(hidden).squeeze(-1).transpose(0, 1).float()
        tied = self.shared_embedding_or_output_weight() if self.share_embeddings_and_output_weights else None
        return self.output_layer(hidden, weight=tied)[0].transpose(0, 1)[..., : self.shape.vocab_size]
