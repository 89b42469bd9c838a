"""Reading from a plan which columns and rows some steps take of a frame."""
