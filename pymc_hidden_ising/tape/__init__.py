"""A PyTensor backend with nothing to compile: a graph is recorded once, and then replayed."""
