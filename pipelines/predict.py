"""`python -m pipelines.predict` is `daskgmm predict`."""

import sys

from daskgmm.commands.predict import main

if __name__ == "__main__":
    sys.exit(main())
