"""Benchmarks. Each runs as `python -m wavec.bench.NAME`, and prints Markdown."""
