"""A progress bar on a terminal, and a line for each tenth of the work in a log."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping

_SECONDS_BETWEEN_LINES = 20


@contextlib.contextmanager
def training_progress(done: int, total: int) -> Iterator[Callable[[Mapping[str, float]], None]]:
    from rich import console, progress

    columns = progress.BarColumn(20), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
    terminal = console.Console(stderr=True)
    bar = progress.Progress(
        *columns, progress.TextColumn("{task.description}"), console=terminal, disable=not terminal.is_terminal,
        refresh_per_second=2,
    )  # fmt: skip
    job, latest = bar.add_task("compiling", total=total, completed=done), {"steps": float(done)}

    def show(record: Mapping[str, float]) -> None:
        new_tenth = 10 * record["steps"] // total > 10 * latest["steps"] // total
        latest.update(record)
        text = f"{latest['steps'] / 1e6:.1f}M steps, {latest['time/steps_per_second'] / 1e3:.0f}k/s"
        for name in "safe_rate", "in_target_share", "reward_per_step":
            if f"rollout/{name}" in latest:
                text += f", {name.replace('_', ' ')} {latest[f'rollout/{name}']:.3f}"
        bar.update(job, completed=latest["steps"], description=text)
        if new_tenth and not terminal.is_terminal:
            terminal.print(text, soft_wrap=True)

    with bar:
        yield show


@contextlib.contextmanager
def status_lines() -> Iterator[Callable[[str], None]]:
    """For work of unknown length: one changing line on a terminal, and a line now and then in a log."""
    from rich import console

    terminal, last_logged = console.Console(stderr=True, markup=False, highlight=False), time.monotonic()

    def say(text: str) -> None:
        nonlocal last_logged
        status.update(text)
        if not terminal.is_terminal and time.monotonic() - last_logged > _SECONDS_BETWEEN_LINES:
            last_logged = time.monotonic()
            terminal.print(text)

    status = terminal.status("playing", refresh_per_second=4)
    with status if terminal.is_terminal else contextlib.nullcontext():
        yield say
