"""A user's text file, whatever saved it."""

import json
from pathlib import Path

from pfl.core.limits import MAX_FILE_BYTES


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM. Every line ends in a plain newline."""
    with path.open("rb") as file:
        raw = file.read(limit + 1)
    if len(raw) > limit:
        raise ValueError(f"{path} is larger than the limit of {limit // 2**20} MiB")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
