"""The .net files of the Fast Artificial Neural Network library. docs/fann.md has the rules."""
