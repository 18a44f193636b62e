"""Two states on a complete graph: the exact integral, and its peak."""
