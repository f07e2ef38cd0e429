"""Pure functions from kernel to kernel. `lower` runs them in order."""
