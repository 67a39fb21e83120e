"""Runs a tool that wants a GPU and does not train, such as a converter of checkpoints, on the stand-ins."""

import dataclasses
import json
import runpy
import sys
import tempfile
from pathlib import Path

from qualification.probes.observer.journal import Journal
from qualification.probes.observer.observer import Observer
from qualification.probes.observer.settings import SETTINGS_FILE, Settings

del sys.argv[0]
with tempfile.TemporaryDirectory() as folder:
    Path(folder, SETTINGS_FILE).write_text(json.dumps(dataclasses.asdict(Settings(1, is_check=True, stand_in=True))))
    Observer(Journal(folder)).start()
    runpy.run_path(sys.argv[0], run_name="__main__")
