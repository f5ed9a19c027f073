"""The rules, once for all protocols: no I/O, no `await`, and a clock that is passed in."""
