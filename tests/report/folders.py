"""Run folders with chosen numbers in them."""

import json
import uuid


def write_run(folder, settings=(), metrics=(), *, seed=0, status="finished", **sections):
    config = {"name": "study", "seed": seed, "output_dir": uuid.uuid4().hex}
    for key, value in dict(settings).items():
        *parents, leaf = key.split(".")
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        section[leaf] = value
    run_dir = folder / f"run-{len(list(folder.glob('run-*'))):04}"
    run_dir.mkdir(parents=True)
    record = {"format": 1, "status": status, "config": config, "metrics": dict(metrics)}
    record |= {"provenance": {"data_fingerprint": "0123456789"}} | sections
    (run_dir / "result.json").write_text(json.dumps(record))
    return run_dir
