"""Trained models at work: predictors, exports, and the commands that use them."""
