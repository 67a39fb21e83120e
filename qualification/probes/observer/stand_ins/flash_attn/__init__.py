"""The functions of flash-attn 2 that trainers call, in plain torch. As its kernels do, they compute in float32."""
