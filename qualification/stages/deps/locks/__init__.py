"""Lock files of every kind, reduced to one record."""
