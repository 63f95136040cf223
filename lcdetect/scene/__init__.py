"""What a fixed camera teaches: its background, the size of a head in each place, and what never moves."""
