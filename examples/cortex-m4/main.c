/* Names the word in a WAV file of 16-bit samples, which it takes a few at a time as from a microphone. */
#include "board.h"
#include "digits.h"

static digits_stream stream;

/* Skips to the samples, and returns their bytes, or 0 if they are not what the model takes. */
static uint32_t find_samples(void) {
    struct { char name[4]; uint32_t size; } chunk;
    struct { uint16_t format, channels; uint32_t rate, per_second; uint16_t step, bits; } sound = {0};
    char skipped[12];
    board_read(skipped, 12);
    while (board_read(&chunk, 8) == 8) {
        if (!memcmp(chunk.name, "data", 4))
            return sound.channels == 1 && sound.bits == 16 && sound.rate == DIGITS_RATE ? chunk.size : 0;
        if (!memcmp(chunk.name, "fmt ", 4)) chunk.size -= board_read(&sound, sizeof sound);
        for (chunk.size += chunk.size & 1; chunk.size && board_read(skipped, 1);) chunk.size--;
    }
    return 0;
}

int main(void) {
    int16_t samples[64];
    size_t got = 1;
    digits_start(&stream);
    for (uint32_t left = find_samples(); left && got; left -= got) {
        got = board_read(samples, left < sizeof samples ? left : sizeof samples);
        digits_push_pcm(&stream, samples, got / 2);
    }
    const int winner = digits_finish(&stream);
    const char *const word = winner < 0 ? "no sound of one channel, 16 bits and the model's rate" : digits_label(winner);
    board_write(word, strlen(word));
    board_write("\n", 1);
    return winner < 0;
}
