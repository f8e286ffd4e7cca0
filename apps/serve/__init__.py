"""`bertkit serve`: a model behind HTTP."""
