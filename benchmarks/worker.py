"""One contender's process: `worker.py FOLDER` does the job in FOLDER and leaves one result there per seed."""

import faulthandler
import importlib
import json
import sys
import time
from pathlib import Path

import numpy as np

import suites
from contenders import COMPILE_LIMIT, PEERS, Job


def main(folder: Path) -> None:
    job = Job(**json.loads((folder / "job.json").read_text()))
    posterior = suites.EVERY_POSTERIOR[job.posterior]
    # faulthandler's watchdog is a C thread, so it ends the process even while a sampler holds the GIL.
    faulthandler.dump_traceback_later(COMPILE_LIMIT, exit=True)
    module = importlib.import_module(f"contenders.{job.contender}_models")
    data = dict(np.load(folder / "data.npz"))
    if job.contender in PEERS:
        data = posterior.for_peers(data)
    sample = module.prepare(suites.model(job.posterior, job.contender), data, job)
    (folder / "prepared").touch()
    spent = 0.0
    for done, seed in enumerate(job.seeds, start=1):
        faulthandler.dump_traceback_later(job.limit, exit=True)
        fit = sample(seed)
        facts = {
            "seed": seed,
            "finished": time.time(),
            "seconds": fit.seconds,
            "divergences": fit.divergences,
            "timings": fit.timings,
            "warnings": fit.warnings,
        }
        np.savez(folder / f"{seed}.npz", **{name: fit.draws[name] for name in posterior.variables})
        (folder / f"{seed}.json").write_text(json.dumps(facts))
        spent += fit.seconds
        if spent + spent / done > job.budget:
            break
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
