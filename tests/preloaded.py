"""What the server of `tests.commands` imports once, so that no command has to."""

import gc
from importlib import import_module

MODULES = (
    "gengap.cli._measure",
    "gengap.cli._report",
    "gengap.cli._run",
    "gengap.cli._verify",
    "gengap.runs.launch",
    "hydra_plugins.hydra_joblib_launcher.joblib_launcher",
    "hydra_plugins.hydra_submitit_launcher.submitit_launcher",
    "sklearn.datasets",
    "tests.commands",
)

# The imports leave a million objects and no garbage. A fork that walked them would copy them too.
gc.disable()
for name in MODULES:
    import_module(name)
gc.freeze()
gc.enable()
