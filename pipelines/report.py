"""`python -m pipelines.report` is `daskgmm report`."""

import sys

from daskgmm.commands.report import main

if __name__ == "__main__":
    sys.exit(main())
