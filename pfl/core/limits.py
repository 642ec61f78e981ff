"""Sizes beyond which input is refused, before anything large is allocated."""

MAX_SIDE = 1024
MAX_LAKE_NUMBER = 2**62
MAX_LISTED_LAKES = 2**20
MAX_ENVS = 2**20
MAX_VECTOR_TILES = 2**26  # envs (or agents) x states
MAX_OBSERVATION_VALUES = 2**27  # envs (or agents) x values per observation
MAX_AGENTS = 256
MAX_WINDOW_RADIUS = 128
MAX_FILE_BYTES = 2**26
MAX_NESTING = 32
MAX_BOARD_LINES = 2**17  # in a text board, with its comments
MAX_DEMO_EPISODES = 10_000
MAX_MODES = 4096
MAX_STATES = 2**21  # modes x tiles
MAX_TRAINING_STEPS = 10**12
MAX_TEST_MAPS = 10**6
MAX_STUDY_RUNS = 10_000  # variants x seeds
MAX_STUDY_ROWS = 10**7  # runs x test lakes
MAX_DATASET_STEPS = 10**10  # streams x steps
MAX_ROLLOUT_VALUES = 2**30  # steps per rollout x envs x values per observation
MAX_BUFFERED_LAKES = 50_000  # in a curriculum
MAX_HORIZON = 10**6
MAX_SCORED_EPISODES = 10**8  # maps x episodes
MAX_JOINT_MOVES = 2**22  # joint states x 4**agents, in a game that is solved exactly
BATCH_STATES = 2**17  # about the largest batch of lakes whose arrays stay in cache
