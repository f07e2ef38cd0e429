"""Compares the configs of a GEMM kernel over a list of shapes."""
