"""Tasks: their rows and files, generated sets, and the frozen suite."""
