"""The tracer, and what users type. A kernel's body runs once, and no source is rewritten."""
