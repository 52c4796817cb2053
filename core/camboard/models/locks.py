"""The locks that let several threads share one process."""

import threading

# One pass at a time in a process. A lock per model is not enough: models may share modules, and the random
# generators and the GPU's precision flags are global. A pass already uses every core.
PASS_LOCK = threading.RLock()
