"""The progress bars of every fitting method."""

from tqdm.auto import tqdm

type ProgressBar = tqdm


def make_progress_bar(
    label: str, progress: bool | None, total: int = 0, unit: str = "it", delay: float = 0.0
) -> ProgressBar:
    """Return a bar to use as a context manager. Worker threads may call its `update`.

    Args:
        label: The text before the bar.
        progress: Whether to show it. With None it is shown if standard error is a terminal or a notebook.
        total: The expected number of updates, or 0 if that is unknown.
        unit: What one update counts.
        delay: The seconds that pass before the bar is first shown.
    """
    return tqdm(total=total, desc=label, unit=unit, delay=delay, disable=None if progress is None else not progress)
