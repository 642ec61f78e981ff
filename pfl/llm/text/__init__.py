"""The lake as a conversation: what a model is shown, and how its replies are read."""
