"""The page on which a copy is checked. It shows only the copy, so it leaks nothing that the copy does not."""
