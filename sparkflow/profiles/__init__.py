"""What is in each column of a frame: gathering it, storing it, comparing it and showing it."""
