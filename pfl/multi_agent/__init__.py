"""Several agents on one lake. Internal: use `pfl.shared_lake_v0`."""
