"""`python -m pipelines.sample` is `daskgmm sample`."""

import sys

from daskgmm.commands.sample import main

if __name__ == "__main__":
    sys.exit(main())
