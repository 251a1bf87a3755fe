"""The index of a DataFrame that pandas saved as Parquet, which often holds the ids.

pandas stores an index as columns, except for a RangeIndex, which is only in the file's metadata.
"""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from likelens.sources.vector_files.cells import invalid_file

UNNAMED_PREFIX = "__index_level_"


class IndexLevel(NamedTuple):
    name: str  # as --column takes it; for an unnamed level, the name that `reset_index` gives it
    values: pa.Array
    is_named: bool

    @property
    def may_be_row_numbers(self) -> bool:
        return not self.is_named and pa.types.is_integer(self.values.type)


def read_index(file: pq.ParquetFile) -> list[IndexLevel]:
    """Leave out levels that a later program has made invalid, by dropping columns or rows."""
    descriptions = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    levels = []
    for number, description in enumerate(descriptions):
        if isinstance(description, str) and description in file.schema_arrow.names:
            name = None if description.startswith(UNNAMED_PREFIX) else description
            values = file.read([description], use_threads=False)[0].combine_chunks()
        elif isinstance(description, dict) and description["kind"] == "range":
            name, numbers = description["name"], range(description["start"], description["stop"], description["step"])
            if len(numbers) != file.metadata.num_rows:
                continue
            values = pa.array(numbers, pa.int64())
        else:
            continue
        default_name = "index" if len(descriptions) == 1 else f"level_{number}"
        levels.append(IndexLevel(default_name if name is None else str(name), values, name is not None))
    return levels


def choose_id_level(path: Path, levels: Collection[IndexLevel]) -> str | None:
    """Return the name of the level that gives the ids, or None for row numbers. Raises if that is ambiguous."""
    # Filtering and shuffling turn row numbers into any integers. Only one that is 0 tells them from SKUs.
    candidates = [level for level in levels if not (level.may_be_row_numbers and pc.min(level.values).as_py() == 0)]
    if not candidates or not len((level := candidates[0]).values):
        return None
    if len(candidates) > 1:
        problem = f"has several levels ({', '.join(candidate.name for candidate in candidates)})"
    elif level.may_be_row_numbers:
        problem = "is unnamed, and its integers may be ids or row numbers"
    elif len(level.values.unique()) < len(level.values) or level.values.null_count:
        problem = f"'{level.name}' has repeated or missing values"
    else:
        return level.name
    advice = f"Choose the ids, as in --column id={level.name}, or save it with index=False to have ids generated."
    raise invalid_file(path, f"it has no `id` column, and its pandas index {problem}. {advice}")
