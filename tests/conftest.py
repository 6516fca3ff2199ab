import gc
import os

from hypothesis import settings

from sb3_reinforce.runs.hardware import use_one_thread

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A forked worker must not finalise earlier tests' objects, whose threads it lacks.
os.register_at_fork(after_in_child=gc.freeze)

use_one_thread()
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
