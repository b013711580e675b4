"""Planning the stages of a convolutional network."""
