"""Values, samples and blocks as numpy columns, and the sorting and grouping that works on them."""
