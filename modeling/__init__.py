"""BERT as Keras layers.

Shapes in comments: R rows, L row length, T = R * L tokens, H hidden size, A attention heads,
D = H / A, V vocabulary size, N examples, K positions read in each example.
"""
