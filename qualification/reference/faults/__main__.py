"""Usage: python -m qualification.reference.faults FAULT [TRAINER ARGUMENT]..."""

import sys

from qualification.reference import faults, main
from qualification.reference.training import settings

if __name__ == "__main__":
    faults.plant(sys.argv[1] if sys.argv[1:] else "")
    main.train(settings.parse(sys.argv[2:]))
