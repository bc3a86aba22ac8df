"""Bounds on input, set well above real use."""

MAX_FILE_BYTES = 4 * 2**20  # bytes in a fleet file or a list of names
MAX_DEPTH = 50  # levels of nesting
MAX_WRITTEN_VALUES = 300_000  # values as written, keys included
MAX_VALUES = 1_000_000  # values, with aliases and matrices expanded
MAX_EXPANDED_CHARACTERS = 64 * 2**20  # characters, with aliases and matrices expanded
MAX_WORKSPACES = 20_000  # workspaces
MAX_NAME_LENGTH = 255  # characters in a name or a tag
MAX_FOLDERS_SEARCHED = 200_000  # folders searched for one glob
MAX_PROBLEMS_SHOWN = 50  # problems listed at once
