"""`interlock serve --config FILE` with the playground added. No flag or key does this, so only the demo can."""

import os
import sys
from pathlib import Path

from pginterlock.demo import playground
from pginterlock.server import run
from pginterlock.server.loaded_config import load_config

if __name__ == "__main__":
    loaded = load_config(Path(sys.argv[1]), {})
    assert loaded.config.upstream and loaded.config.agents
    shop = (loaded.config.agents[0].name, os.environ["INTERLOCK_DEMO_AGENT"], loaded.config.upstream.get_secret_value())
    sys.exit(run.serve(loaded, lambda app: playground.install(app, *shop)))
