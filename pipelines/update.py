"""`python -m pipelines.update` is `daskgmm update`."""

import sys

from daskgmm.commands.update import main

if __name__ == "__main__":
    sys.exit(main())
