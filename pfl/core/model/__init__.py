"""What a lake is, and what can be seen of it: the values that hooks are given."""
