/* Runs one job of generated kernels on a copy of the planning process's memory.
 *
 * Standard input: the words of `lead`'s and `assist`'s arguments, then (address, bytes, content)
 * for each array. Standard output: each array's content afterwards. A word that holds
 * STAND_IN + n stands for the nth address in `kernels`. */

#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define STAND_IN 0x7A7A000000000000
#define MOST_ARRAYS 4096

typedef void Kernel(int64_t *arguments, void *batch);
#include "kernels.h" /* lead, assist, sched_yield, and then whatever the job calls */

static int64_t arguments[2][8];
static struct { int64_t address, bytes; } arrays[MOST_ARRAYS];

static void resolve(int64_t *words, int64_t count) {
    for (int64_t at = 0; at < count; at++) {
        uint64_t number = words[at] - STAND_IN;
        if (number < sizeof kernels / sizeof *kernels) words[at] = (int64_t)kernels[number];
    }
}

static void *help(void *unused) {
    for (;;) kernels[1](arguments[1], unused);
}

static void map(int64_t address, int64_t bytes) {
    unsigned char resident;
    for (int64_t page = address & ~4095; page < address + bytes; page += 4096)
        if (mincore((void *)page, 4096, &resident))
            mmap((void *)page, 4096, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

int main(void) {
    int count = 0;
    pthread_t helper;
    if (!fread(arguments, sizeof arguments, 1, stdin)) return 1;
    resolve(arguments[0], 16);
    for (; count < MOST_ARRAYS && fread(&arrays[count], sizeof *arrays, 1, stdin); count++) {
        map(arrays[count].address, arrays[count].bytes);
        if (!fread((void *)arrays[count].address, arrays[count].bytes, 1, stdin)) return 2;
        resolve((int64_t *)arrays[count].address, arrays[count].bytes / 8);
    }
    pthread_create(&helper, NULL, help, NULL);
    kernels[0](arguments[0], NULL);
    for (int number = 0; number < count; number++)
        fwrite((void *)arrays[number].address, arrays[number].bytes, 1, stdout);
    return 0;
}
