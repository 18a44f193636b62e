"""Variable elimination: exact on any graph with a narrow enough tree."""
