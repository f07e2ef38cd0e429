"""The only place that builds MLIR and calls the IREE compiler."""
