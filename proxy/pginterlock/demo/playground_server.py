"""`interlock serve --config FILE` with the playground added. No flag or key does this, so only the demo can."""

import os
import sys
from pathlib import Path

from pginterlock.demo import playground
from pginterlock.server import run
from pginterlock.server.plan import load_plan

if __name__ == "__main__":
    plan = load_plan(Path(sys.argv[1]), {})
    assert plan.config.upstream and plan.config.agents
    shop = (plan.config.agents[0].name, os.environ["INTERLOCK_DEMO_AGENT"], plan.config.upstream.get_secret_value())
    sys.exit(run.serve(plan, lambda app: playground.install(app, *shop)))
