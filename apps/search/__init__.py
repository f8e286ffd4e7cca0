"""`bertkit search`: finding the rows of a corpus that fit a query."""
