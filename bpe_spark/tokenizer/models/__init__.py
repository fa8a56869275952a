"""The kinds of model, and a trained model as plain data."""
