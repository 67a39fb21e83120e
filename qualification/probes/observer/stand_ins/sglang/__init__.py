"""SGLang's HTTP server and its router, on the engine that also stands in for vLLM."""
