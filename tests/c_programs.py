"""Building a C program around an exported header, and running it here or on an emulated Cortex-M4.

A program reads its input with `board_read` and answers with `board_write`, as the example's does.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np

BOARD = Path(__file__).parents[1] / "examples" / "cortex-m4"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITISED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
CORTEX_M4 = ["-Os", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
CORTEX_M4 += ["-nostartfiles", "--specs=nano.specs", "-Wl,--gc-sections", "-T", BOARD / "board.ld"]
QEMU = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-semihosting"]
HAS_GCC = bool(shutil.which("gcc"))
HAS_CORTEX_M4 = bool(shutil.which("arm-none-eabi-gcc") and shutil.which(QEMU[0]))

_HOST = """
#include <stdio.h>
size_t board_read(void *bytes, size_t count) { return fread(bytes, 1, count, stdin); }
void board_write(const void *bytes, size_t count) { fwrite(bytes, 1, count, stdout); }
"""
_OUTSIDE = """
#ifdef __arm__ /* where a recording lies is no part of the model's memory */
#define OUTSIDE ((void *)0x21000000)
#else
static double OUTSIDE[1 << 18];
#endif
"""
ROWS = """
    float *const numbers = (float *)OUTSIDE, results[NET_OUTPUTS];
    while (board_read(numbers, 4 * NET_NUMBERS)) {
        net_predict(numbers, results);
        board_write(results, sizeof results);
    }
"""
LOGITS = """
    float *const numbers = (float *)OUTSIDE;
    int8_t *const codes = (int8_t *)(numbers + NET_NUMBERS);
    static int32_t logits[NET_LOGITS];
    while (board_read(numbers, 4 * NET_NUMBERS)) {
        net_quantise(numbers, codes);
        net_logits(codes, logits);
        board_write(logits, sizeof logits);
    }
"""
CLIPS = """
    int32_t count;
    while (board_read(&count, 4)) {
        board_read(OUTSIDE, 2 * count);
        count = net_classify_pcm((int16_t *)OUTSIDE, count);
        board_write(&count, 4);
        board_write(net_memory.stream.sums, sizeof net_memory.stream.sums);
    }
"""


def clips_as_bytes(clips):
    """The input of `CLIPS`: each clip's count of samples, and then those."""
    return b"".join(
        np.int32(len(it)).tobytes() + np.asarray(it, np.int16).tobytes() for it in clips
    )


def run(command, given=None):
    done = subprocess.run(command, input=given, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()[:3000]
    return done.stdout


class Program:
    """The body of a `main` that uses the header net.h in a folder, built for one target."""

    def __init__(self, folder, body, target="host"):
        self.target, self.path, source = target, folder / target, folder / f"{target}.c"
        main = (
            f'#include "board.h"\n#include "net.h"\n{_OUTSIDE}int main(void) {{{body}return 0; }}\n'
        )
        source.write_text(main + _HOST * (target != "cortex-m4"))
        if target == "cortex-m4":
            command = ["arm-none-eabi-gcc", *CORTEX_M4, BOARD / "board.c"]
        else:
            command = ["gcc", *(SANITISED if target == "sanitised" else ["-O2"])]
        run([*command, *STRICT, "-I", BOARD, source, "-o", self.path, "-lm"])

    def __call__(self, given, dtype=np.float32):
        given = given if isinstance(given, bytes) else np.asarray(given, np.float32).tobytes()
        if self.target != "cortex-m4":
            return np.frombuffer(run([self.path], given), dtype)
        (file := self.path.with_suffix(".in")).write_bytes(given)
        return np.frombuffer(run([*QEMU, "-kernel", self.path, "-append", file], b""), dtype)

    def sizes(self):
        """The linker's bytes of flash and of RAM, with the board's code and its stack."""
        text, data, bss = map(int, run(["arm-none-eabi-size", self.path]).split()[6:9])
        return text + data, data + bss

    def sizes_beyond_the_board(self):
        (folder := self.path.with_name("idle")).mkdir(exist_ok=True)
        (folder / "net.h").touch()
        idle = Program(folder, "board_write(OUTSIDE, board_read(OUTSIDE, 1));", self.target)
        return np.subtract(self.sizes(), idle.sizes())
