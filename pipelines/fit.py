"""`python -m pipelines.fit` is `daskgmm fit`."""

import sys

from daskgmm.commands.fit import main

if __name__ == "__main__":
    sys.exit(main())
