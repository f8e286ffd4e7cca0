"""Raw documents, and corpora with a sentence a line."""
