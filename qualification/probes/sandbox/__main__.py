"""Usage: python -I -S FOLDER [--worker] POLICY_FILE COMMAND..."""

import importlib
import os
import sys

# This package has one name in the harness, and another where it is copied for a cluster's workers.
parent, package = os.path.split(sys.path.pop(0))
sys.path.append(parent)
importlib.import_module(f"{package}.start").main(sys.argv[1:])
