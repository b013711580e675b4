"""The kernel generator: a typed builder of LLVM IR, and one module for each family of kernels."""
