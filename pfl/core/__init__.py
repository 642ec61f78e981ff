"""The lake's machinery. Internal: the public names are re-exported by `pfl`."""
