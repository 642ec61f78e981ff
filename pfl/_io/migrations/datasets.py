"""Old datasets."""

from pfl._io.migrations._steps import Format

DATASET = Format("pfl-collect", 2)
