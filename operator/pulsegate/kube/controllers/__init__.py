"""One controller for each kind: it tells the registry what objects say, and plans their writes."""
