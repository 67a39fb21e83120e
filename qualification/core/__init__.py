"""What every stage is given, and the shape that every stage has."""
