"""What must hold in any supervised loop, measured in one run that needs no twin and no framework."""
