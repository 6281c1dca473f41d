"""From trials to a verdict. Everything here is a pure function over records, except `standings`."""
