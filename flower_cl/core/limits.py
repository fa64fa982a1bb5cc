"""The largest inputs that are accepted. Each limit is far above real use."""

MAX_FILE_BYTES = 2 * 1024**3
MAX_MESSAGE_BYTES = 1024**3
MAX_CLASSES = 1000
MAX_PARTIES = 5000
