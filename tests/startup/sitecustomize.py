"""Makes the Python processes that tests start collect garbage less often, and not at their exit.

Most of them do little but import libraries, and would spend a fifth of that time on collecting.
"""

import atexit
import gc
import sys

if "serve" not in sys.orig_argv:  # a test measures how much memory the hub holds
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
