"""A progress bar with rate and time left, on standard error, in a terminal or a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, int | None], None]


@contextmanager
def progress_bar(title: str, shown: bool | None) -> Iterator[Report]:
    """Gives a function of (done, total). With `shown` None, the bar shows only where someone is looking."""
    if not (shown or (shown is None and (sys.stderr.isatty() or "ipykernel" in sys.modules))):
        yield lambda done, total: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, unit=" items", dynamic_ncols=True, smoothing=0.1) as bar:

        def report(done: int, total: int | None) -> None:
            if done < bar.n:
                bar.reset()
            bar.total = total or None
            bar.update(done - bar.n)

        yield report
