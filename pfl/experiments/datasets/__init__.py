"""Episodes with exact labels, for Minari or as Parquet tables."""
