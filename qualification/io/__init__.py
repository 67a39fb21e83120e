"""Text, rows, hashes and atomic writes. Nothing here knows of plans or verdicts."""
