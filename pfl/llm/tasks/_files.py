"""Task files: JSON Lines, JSON, CSV and Parquet."""

import csv
import filecmp
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from pfl._io.atomic import check_free, replacing
from pfl._io.documents import parse_document
from pfl._io.extras import require
from pfl._io.text import read_text
from pfl.core import checks
from pfl.core.limits import MAX_FILE_BYTES
from pfl.llm._limits import MAX_COLUMNS, MAX_CSV_ROW, MAX_FILE_LINES, MAX_FILE_TILES, MAX_TASKS
from pfl.llm.tasks._columns import DEFINING_COLUMNS, filled_columns
from pfl.llm.tasks._suite import TIERS
from pfl.llm.tasks._task import Task, task_of

Rows = Iterator[tuple[str, Any]]  # (where in the file, row)

_HEADER_WITHIN = 50  # lines
_HEADINGS = DEFINING_COLUMNS | {"extra_info"}
_RATE = "slippery_success_rate"
_TOO_LARGE = f"larger than the limit of {MAX_FILE_BYTES // 2**20} MiB"


def read_tasks(path: str | os.PathLike[str], limit: int | None = None) -> list[Task]:
    """Reads the tasks, or the first `limit`, of a .jsonl, .json, .csv, .tsv or .parquet file.

    The suite's folder gives its test tasks, from each tier in turn. An error names the file, the
    line and the cause.
    """
    path = Path(path)
    limit = MAX_TASKS + 1 if limit is None else checks.integer("limit", limit)
    if path.is_dir():
        tiers = [read_tasks(file) for file in _tier_files(path)]
        return list(filter(None, chain.from_iterable(zip_longest(*tiers))))[:limit]
    if path.suffix.lower() not in _READERS:
        raise ValueError(f"{path}: a task file's name must end in {', '.join(_READERS)}")
    rows_of = _READERS[path.suffix.lower()]
    may_overflow = limit > MAX_TASKS and path.stat().st_size > MAX_TASKS
    if may_overflow and any(islice(rows_of(path), MAX_TASKS, None)):  # Counting is the quick part.
        raise ValueError(f"{path} has more than the limit of {MAX_TASKS:,} tasks")
    tasks: list[Task] = []
    ignored: dict[str, str] = {}
    tiles, tried = 0, set[object]()
    for place, row in islice(rows_of(path), min(limit, MAX_TASKS)):
        try:
            given, unread = filled_columns(row, whole=True)
            tasks.append(task_of(given, tried))
            if (tiles := tiles + sum(map(len, tasks[-1].board))) > MAX_FILE_TILES:
                raise ValueError(f"the boards pass the limit of {MAX_FILE_TILES:,} tiles in all")
        except ValueError as error:
            raise ValueError(f"{path}: {place}: {error}") from None
        ignored = dict.fromkeys(unread, place) | ignored
    for warning, place in ignored.items():
        warnings.warn(f"{path}: {place}: {warning}", stacklevel=2)
    if not tasks:
        raise ValueError(f"{path} holds no tasks")
    return tasks


def write_tasks(
    tasks: Iterable[Task], path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Writes a .jsonl or .parquet file, whole or not at all.

    A file that is already there is an error, unless it holds the same bytes or `overwrite` is set.
    """
    path = Path(path)
    if path.suffix not in (".jsonl", ".parquet"):
        raise ValueError(f"{path}: tasks are written as .jsonl or .parquet")
    check_free(path, overwrite=True)
    with replacing(path) as partial:
        if path.suffix == ".parquet":
            _write_parquet(tasks, partial)
        else:
            with partial.open("w", encoding="utf-8", newline="") as file:
                file.writelines(json.dumps(task.to_row()) + "\n" for task in tasks)
        if partial.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{path} would be {_TOO_LARGE}; write fewer tasks")
        if path.exists() and not filecmp.cmp(partial, path, shallow=False):
            check_free(path, overwrite, "--force (overwrite=True in Python)")


def table_rows(tasks: Iterable[Task]) -> list[dict[str, Any]]:
    """Flat rows that all have the same columns."""
    rows = [task.to_row(flat=True) for task in tasks]
    columns = dict.fromkeys(name for row in rows for name in row)
    if any(isinstance(row.get(_RATE), list) for row in rows):  # A column has one type.
        rows = [row | {_RATE: json.dumps(row[_RATE])} if _RATE in row else row for row in rows]
    return [columns | row for row in rows]


def _tier_files(folder: Path) -> list[Path]:
    files = [folder / f"{tier}.jsonl" for tier in TIERS]
    missing = [file.name for file in files if not file.is_file()]
    if missing and (folder / "test.jsonl").is_file():
        raise ValueError(f"{folder} is a folder; give a task file, such as {folder / 'test.jsonl'}")
    if missing:
        raise ValueError(
            f"{folder} lacks the suite's {', '.join(missing)}; "
            "write them with `pfl llm suite`, or give a task file"
        )
    return files


def _write_parquet(tasks: Iterable[Task], path: Path) -> None:
    require("parquet", "pyarrow")
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.Table.from_pylist(table_rows(tasks)), path)


def _lines(text: str, path: Path) -> Iterator[str]:
    """One at a time: a list of short lines takes thirty times the room of their text."""
    if text.count("\n") > MAX_FILE_LINES:
        raise ValueError(f"{path} has more than the limit of {MAX_FILE_LINES:,} lines")
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _json_rows(path: Path) -> Rows:
    """One row per line, or one list of rows: people save either under both suffixes."""
    text = read_text(path)
    lines = (
        (number, line)
        for number, raw in enumerate(_lines(text, path), 1)
        if (line := raw.strip()) and not line.startswith(("#", "//"))
    )
    for count, (number, line) in enumerate(lines):
        if count == 0 and not (
            line.startswith("{") and re.search(r"\}\s*(#.*|//.*|/\*.*)?$", line)
        ):
            document = parse_document(text, ".json", str(path))
            rows = document if isinstance(document, list) else [document]
            yield from ((f"task {index}", row) for index, row in enumerate(rows, 1))
            return
        try:
            row = parse_document(line, ".json", f"{path}: line {number}")
        except ValueError as error:
            raise ValueError(str(error).replace(f"{number}: line 1 ", f"{number} ")) from None
        yield f"line {number}", row


def _csv_rows(path: Path) -> Rows:
    lines, row_length = _lines(read_text(path), path), 0
    top = list(islice(lines, _HEADER_WITHIN))
    skipped, delimiter = _find_header([line[:MAX_CSV_ROW] for line in top], path)

    def bounded() -> Iterator[str]:
        nonlocal row_length
        for number, line in enumerate(chain(top[skipped:], lines), skipped + 1):
            if (row_length := row_length + len(line)) > MAX_CSV_ROW:
                limit = f"the limit of {MAX_CSV_ROW:,} characters"
                raise ValueError(f"{path}: line {number}: the row is longer than {limit}")
            yield line

    reader = csv.reader(bounded(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        names = [_column_name(cell) for cell in next(reader)]
        for name in _HEADINGS:
            if names.count(name) > 1:
                raise csv.Error(f"the column {name!r} is given twice")
        named = max(index for index, name in enumerate(names) if name) + 1
        for cells in reader:
            row_length = 0
            if not "".join(cells).strip() or _is_comment(cells, names[:named]):
                continue
            if len(cells) < named or "".join(cells[named:]).strip():
                raise csv.Error(
                    f"it has {len(cells)} cells under {named} names; "
                    f"a cell that holds {delimiter!r} needs quotes"
                )
            yield f"line {skipped + reader.line_num}", dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise ValueError(f"{path}: line {skipped + reader.line_num}: {error}") from None


def _is_comment(cells: list[str], names: list[str]) -> bool:
    """A `#` also begins names, such as `#1`. Before a board, a seed or a space, it is a comment."""
    first = cells[0].strip()
    is_row = len(cells) >= len(names) and "".join(cells[1:]).strip()
    is_name = is_row and names[0] not in DEFINING_COLUMNS and re.fullmatch(r"# ?\d+|#\S+", first)
    return first.startswith("#") and not is_name


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """The line and the delimiter that give the most known columns. Anything above is a title.

    `csv.Sniffer` finds no header, and fails on a single column and on a comment among semicolons.
    """

    def known_columns(candidate: tuple[int, str]) -> int:
        line = lines[candidate[0]]
        cells = line.split(candidate[1], MAX_COLUMNS)
        if line.startswith("#") and cells[0] != "#":  # Alone, it heads the rows' numbers.
            return 0
        return len(_HEADINGS.intersection(map(_column_name, cells)))

    candidates = [(n, mark) for n in range(min(len(lines), _HEADER_WITHIN)) for mark in ",;\t|"]
    best = max(candidates, key=known_columns, default=None)
    if best is None or not known_columns(best):
        raise ValueError(f"{path} has no header that names board, or seed, size and p")
    return best


def _column_name(cell: str) -> str:
    return "_".join(cell.strip().strip('"').lower().split())


def _parquet_rows(path: Path) -> Rows:
    require("parquet", "pyarrow")
    import pyarrow
    from pyarrow import parquet

    with path.open("rb") as file:
        try:
            table = parquet.ParquetFile(file)
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            if table.metadata.num_rows > MAX_TASKS:
                raise ValueError(f"{path} has more than the limit of {MAX_TASKS:,} tasks")
            if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
                raise ValueError(f"{path} is, uncompressed, {_TOO_LARGE}")
            # Small batches, since one stored value can stand for any number of rows.
            batches = (batch.to_pylist() for batch in table.iter_batches(batch_size=16))
            rows: Iterator[Mapping[str, Any]] = (row for batch in batches for row in batch)
            yield from ((f"task {index}", row) for index, row in enumerate(rows, 1))
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from None


_READERS = {
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".json": _json_rows,
    ".csv": _csv_rows,
    ".tsv": _csv_rows,
    ".parquet": _parquet_rows,
}
SUFFIXES = tuple(_READERS)
