"""What `pm.sample()` assigns to a model whose labels are sampled or whose log Z is simulated."""
