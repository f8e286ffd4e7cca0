"""WordPiece: the tokenizer, its vocabulary, and learning one."""
