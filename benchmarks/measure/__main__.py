"""Run the trial that is in the environment: ``python -m benchmarks.measure module:function``."""

import json
import pkgutil
import sys

from benchmarks.trial import Trial

trial = Trial.current()
trial.prepare()
figures = pkgutil.resolve_name(f"benchmarks.measure.{sys.argv[1]}")(trial)
trial.path("figures.json").write_text(json.dumps(figures))
