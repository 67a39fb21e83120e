"""Standard-library programs for the subject's interpreter (Python 3.9 or later). They are run, never imported."""
