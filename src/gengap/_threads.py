"""Calls from several threads take turns."""

import threading

#: Held by every call that swaps a model's tensors, reseeds the global random streams or changes
#: torch's global settings. It is re-entrant, since those calls nest.
GLOBAL_STATE = threading.RLock()
