"""Kernels that ship with wavec, written in its public language."""
