"""Where a party keeps its files when ``add_handlers`` is given no folder."""

import re
from functools import cache
from logging import INFO
from pathlib import Path

from flwr.common.logger import log

from flower_cl.storage.files import content_hash, folder_name, state_folder

INSTALLED = re.compile(r"/apps/([^./]+\.[^./]+)\.[^/]+\.[0-9a-f]{8}/")
"""Where Flower puts an app: apps/PUBLISHER.NAME.VERSION.HASH/"""


def default_folder(source: Path) -> Path:
    """A folder of its own for the app whose ClientApp is made in the file ``source``.

    It holds the site's budget, so nothing that a run sends has a say in it. Flower installs each
    edit of an app in a new place, so an installed app goes by its publisher and name.
    """
    installed = INSTALLED.search(source.as_posix())
    app = installed[1] if installed else f"{source.stem[:40]}-{content_hash(bytes(source))[:12]}"
    folder = state_folder() / "apps" / folder_name(app)
    _announce(folder)
    return folder


@cache
def _announce(folder: Path) -> None:
    """Once in each process."""
    log(INFO, "flower-cl keeps this node's trained model, budget and logs in %s", folder)
