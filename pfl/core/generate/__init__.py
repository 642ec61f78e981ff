"""From a map seed and a lake number to a valid layout, a batch at a time."""
