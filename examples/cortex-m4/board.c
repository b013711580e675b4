/* Starts a Cortex-M4, and reaches the computer's files through ARM's semihosting. */
#include <stdint.h>
#include <string.h>

#include "board.h"

enum { OPEN = 1, WRITE = 5, READ = 6, COMMAND_LINE = 0x15, EXIT = 0x20 };
enum { TO_READ = 1, TO_WRITE = 4, FINISHED = 0x20026 };

extern char data_image[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);

static uintptr_t file, console;

static uintptr_t ask(uintptr_t request, uintptr_t first, uintptr_t second, uintptr_t third) {
    const uintptr_t arguments[] = {first, second, third};
    register uintptr_t answer __asm__("r0") = request;
    register const uintptr_t *block __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(answer) : "r"(block) : "memory");
    return answer;
}

size_t board_read(void *bytes, size_t count) {
    return count - ask(READ, file, (uintptr_t)bytes, count);
}

void board_write(const void *bytes, size_t count) {
    ask(WRITE, console, (uintptr_t)bytes, count);
}

static void __attribute__((noinline)) open_files(void) {
    char line[256] = "", *name;
    ask(COMMAND_LINE, (uintptr_t)line, sizeof line - 1, 0);
    name = strchr(line, ' ') ? strchr(line, ' ') + 1 : line; /* after the program's own name */
    file = ask(OPEN, (uintptr_t)name, TO_READ, strlen(name));
    console = ask(OPEN, (uintptr_t) ":tt", TO_WRITE, 3);
}

static void fault(void) {
    ask(EXIT, FINISHED, 70, 0);
}

void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* turns the FPU on, if there is one */
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(data_end, 0, (size_t)(bss_end - data_end));
    open_files();
    ask(EXIT, FINISHED, (uintptr_t)main(), 0);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
