"""Finding a question's answer in its context: SQuAD 1.1 and 2.0."""
