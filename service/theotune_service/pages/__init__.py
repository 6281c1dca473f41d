"""The web pages, and the report that holds one experiment in a single file."""
