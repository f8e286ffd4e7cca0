"""Labels or a number for a text or a pair: your own table, GLUE and XNLI."""
