"""What a run did: its processes, and what each of them was seen to do."""
