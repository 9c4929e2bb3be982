"""The recorder that callers use, and the threads and clocks around the core."""
