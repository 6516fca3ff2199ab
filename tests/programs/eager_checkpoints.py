"""The command line with a checkpoint before every batch, so that a kill is likely to interrupt a save."""

import os
from pathlib import Path

from sb3_reinforce.cli import main
from sb3_reinforce.runs import training

Path(f"pid{os.environ.get('RANK', '')}").write_text(str(os.getpid()))
training.CHECKPOINT_SECONDS = 0
main()
