"""BERT as Keras layers. Sections and figures are those of Devlin et al., arXiv 1810.04805.

The paper, in reading order: embeddings, attention, encoder, pretraining, fine_tuning.

Shapes in comments: R rows, L row length, T = R * L tokens, H hidden size, A attention heads,
D = H / A, V vocabulary size, N examples, K output positions of each example.
"""
