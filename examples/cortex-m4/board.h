/* All that a program needs of its board: one file to read, and a console to write to. */
#include <stddef.h>

/* Reads the next bytes of the file that is the program's argument, and returns how many it got. */
size_t board_read(void *bytes, size_t count);
void board_write(const void *bytes, size_t count);
