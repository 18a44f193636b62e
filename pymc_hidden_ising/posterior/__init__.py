"""Everything that is computed from posterior draws."""
