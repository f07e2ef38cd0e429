"""Frozen SSA with regions. `ops` is the language's IR, and `lowered` holds the ops that passes add."""
