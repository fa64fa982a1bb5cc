"""Converts what a site had counted against its caps in an earlier format.

A privacy budget needs nothing here: each key that was added to its files has a default. Every
format drew discrete Gaussian noise against the same ``ONE_ROW``, and stored its scale and not its
epsilon, so old charges compose with new ones.
"""


def set_aside_earlier_views(views: dict[str, list[str]], pools: dict[str, str], run: str) -> None:
    """Count the views that format 2 released in this run as those of another run.

    They were made in a form that can't be made again, so under the default cap of one release they
    would stop the run from being resumed. Format 2 is known by its lack of ``pools``.

    >>> views = {"run": ["digest"]}
    >>> set_aside_earlier_views(views, {}, "run")
    >>> views
    {'run, earlier': ['digest']}
    """
    if views.get(run) and run not in pools:
        views[f"{run}, earlier"] = views.pop(run)
