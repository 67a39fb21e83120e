"""A command goes in; an exit record and a log come out."""
