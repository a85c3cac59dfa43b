"""This has moved to `keelmark.files`."""

from keelmark.files import MAX_SETTINGS_BYTES as MAX_SETTINGS_BYTES
from keelmark.files import read_small as read_small
