"""Command-line interface: argument parsing and printing only, with one module per command."""
