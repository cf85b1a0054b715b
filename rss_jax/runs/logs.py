"""metrics.jsonl, and the same numbers as TensorBoard events."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator

import tensorboardX

from rss_jax import storage
from rss_jax.runs.directory import RunDirectory

Record = dict[str, float]


def read_records(directory: RunDirectory) -> list[Record]:
    """Leaves out any line that a crash cut short."""
    records = []
    for line in directory.metrics.read_bytes().splitlines() if directory.metrics.exists() else []:
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return records


@contextlib.contextmanager
def logging_from(directory: RunDirectory, steps: int) -> Iterator[Callable[[Record], None]]:
    """Gives a function that logs a record. Records after `steps` are dropped, as they are about to be made again."""
    kept = [record for record in read_records(directory) if record["steps"] <= steps]
    storage.write_text(directory.metrics, "".join(json.dumps(record) + "\n" for record in kept))
    board = tensorboardX.SummaryWriter(str(directory.path.resolve()), purge_step=steps + 1 if steps else None)
    with board, directory.metrics.open("a", buffering=1) as file:

        def log(record: Record) -> None:
            finite = {name: value for name, value in record.items() if math.isfinite(value)}  # JSON has no NaN
            file.write(json.dumps(finite) + "\n")
            for name in finite.keys() - {"steps"}:
                board.add_scalar(name, finite[name], record["steps"])

        yield log
