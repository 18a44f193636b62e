"""What a model's graph proves: its label sets, which terms read them, and tables of its data."""
