"""Migrations for the file formats of earlier releases. They run only when such a file is opened."""
