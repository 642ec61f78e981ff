"""Sizes beyond which the text lake refuses its input."""

MAX_REPLY_LENGTH = 1_000_000  # characters
MAX_TASKS = 200_000  # per file
MAX_FILE_TILES = 2**26  # over a file's boards
MAX_FILE_LINES = 2**22
MAX_COLUMNS = 4096
MAX_CSV_ROW = 2**20  # characters
MAX_TASK_SIDE = 128
MAX_TASK_STEPS = 10_000
MAX_SUITE_TRAINING = 20_000  # tasks
MAX_TURNS = 1_000_000
MAX_EPISODES = 10_000_000  # per evaluation
MAX_RETRIES = 10_000
MAX_SEED = 2**63 - 1  # what a Parquet column holds
