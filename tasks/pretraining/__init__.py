"""From raw text to a pre-trained model, which fills masks."""
