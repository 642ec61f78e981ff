"""Old stored formats, brought up to date as they are read. No other code asks for a version.

Each module here names the current version of its files, and registers a step for each older
version that needs one. Steps work in memory: what a user stored is never rewritten.
"""

from pfl._io.migrations._format import CANNOT_GO_ON, UNRECORDED, Format, Record

__all__ = ["CANNOT_GO_ON", "UNRECORDED", "Format", "Record"]
