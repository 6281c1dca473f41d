"""The database, which is the only truth, and the files kept beside it."""
