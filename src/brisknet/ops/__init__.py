"""brisknet's kernels, for use on their own. They compute in float32 and flush subnormals."""

from brisknet.ops._conv2d import conv2d
from brisknet.ops._convolve import convolve
from brisknet.ops._matmul import matmul

__all__ = ["conv2d", "convolve", "matmul"]
