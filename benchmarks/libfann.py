"""Debian's libfann through ctypes: a rival in the benchmarks, and the judge of .net files."""

import ctypes
import ctypes.util
import os
from ctypes import POINTER, c_float, c_void_p

import numpy as np

LIBRARY = ctypes.util.find_library("floatfann")


def call(name, *arguments, result=c_void_p):
    """Python's floats pass as C's, paths as text and arrays as their addresses."""
    function = getattr(ctypes.CDLL(LIBRARY), f"fann_{name}")
    function.restype = result
    answer = function(*map(_for_c, arguments))
    return c_void_p(answer) if result is c_void_p else answer


def _for_c(value):
    if isinstance(value, os.PathLike):
        return os.fsencode(value)
    if isinstance(value, np.ndarray):
        return value.ctypes
    return c_float(value) if isinstance(value, float) else value


def run(network, rows, scaled=False):
    """The outputs for each row, with the network's scaling around them if asked."""
    assert network.value, "libfann refused the file"
    width, results = call("get_num_output", network, result=ctypes.c_uint), []
    for row in np.array(rows, np.float32):
        if scaled:
            call("scale_input", network, row)
        outputs = call("run", network, row, result=POINTER(c_float))
        if scaled:
            call("descale_output", network, outputs)
        results.append(outputs[:width])
    return np.array(results)
