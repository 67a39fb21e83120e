"""An engine with vLLM's calls, on a Transformers model. The program's own code sends it the weights, and loads them."""
