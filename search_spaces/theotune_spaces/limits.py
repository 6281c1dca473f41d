"""The stated limits. Input past one of them is refused before it costs time or memory."""

SPEC_BYTES = 256 * 2**10
SPEC_DEPTH = 16
SPEC_VALUES = 10_000  # counted with every alias expanded
PROBLEMS = 100  # mistakes listed for one spec
TEXT_CHARACTERS = 200
OPTIMIZERS = 100
EPOCHS = 10_000
SEEDS = 100
TRIALS = 100_000
QUEUED_EXPERIMENTS = 1_000
CODE_BYTES = 64 * 2**20
CODE_UNPACKED_BYTES = 256 * 2**20
CODE_FILES = 5_000
