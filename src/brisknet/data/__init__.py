"""From users' files and arrays to the float32 matrices that kernels read, and back."""
