"""`LabelStep`, and the moves that it makes in turn: one to a file."""
