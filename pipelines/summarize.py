"""`python -m pipelines.summarize` is `daskgmm summarize`."""

import sys

from daskgmm.commands.summarize import main

if __name__ == "__main__":
    sys.exit(main())
