"""One run: its settings, its training and its scores."""
