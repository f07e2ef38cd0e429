"""Where elements live: in global memory, across threads, and in scratch."""
