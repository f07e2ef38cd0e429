"""The decorator's callable: binding arguments, the cache, workspaces and launching."""
