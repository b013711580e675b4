"""The back end for NVIDIA GPUs: steps become fused CUDA kernels and cuBLAS calls, in graphs."""
