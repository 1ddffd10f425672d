"""Telling the user how a run is going: bars on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import timedelta

from dboost.kernels.jit import on_first_compile

_SECONDS_BETWEEN_LINES = 5.0
_COMPILING = "Compiling kernels for this machine. Later runs will find them on disk."


class Reporter:
    """Says nothing. The others say more."""

    def phase(self, name: str, done: int, total: int | None, detail: str = "") -> None:
        pass

    def notice(self, text: str) -> None:
        pass

    def close(self) -> None:
        pass

    def stage(self, name: str, done: int, total: int | None, record: Mapping[str, float]) -> None:
        figures = [f"{key} {value:.6g}" for key, value in record.items()]
        self.phase(name, done, total, "  ".join(figures))


class Lines(Reporter):
    """A line at the start and the end of each phase, and one every few seconds between."""

    def __init__(self) -> None:
        self._name, self._first_done = "", 0
        self._started = self._last_line = 0.0

    def phase(self, name: str, done: int, total: int | None, detail: str = "") -> None:
        now = time.monotonic()
        if name != self._name:
            self._name, self._first_done, self._started = name, done, now
        elif done != total and now - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        self._last_line, left = now, ""
        if total and self._first_done < done < total:
            seconds = (now - self._started) / (done - self._first_done) * (total - done)
            left = f"  {timedelta(seconds=round(seconds))} left"
        self.notice(f"{name} {done}{f'/{total}' if total else ''}  {detail}{left}".rstrip())

    def notice(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


class Bars(Reporter):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(stderr=True),
            redirect_stdout=False,
        )
        self._tasks: dict[str, progress.TaskID] = {}
        self._bars.start()

    def phase(self, name: str, done: int, total: int | None, detail: str = "") -> None:
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(name, total=total, detail="")
        self._bars.update(self._tasks[name], completed=done, total=total, detail=detail)

    def notice(self, text: str) -> None:
        self._bars.console.print(text, markup=False, highlight=False, emoji=False)

    def close(self) -> None:
        self._bars.stop()


class Relay:
    """What a site reports to. It outlives runs, each of which brings its own reporter."""

    def __init__(self) -> None:
        self._reporter = Reporter()

    def phase(self, name: str, done: int, total: int) -> None:
        self._reporter.phase(name, done, total)

    def notice(self, text: str) -> None:
        self._reporter.notice(text)

    @contextmanager
    def reporting(self, progress: bool | None) -> Iterator[Reporter]:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        if on_terminal if progress is None else progress:
            self._reporter = Bars() if on_terminal else Lines()
        try:
            with closing(self._reporter), on_first_compile(lambda: self.notice(_COMPILING)):
                yield self._reporter
        finally:
            self._reporter = Reporter()
