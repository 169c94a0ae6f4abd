/* Decimal integers in text. */
#ifndef SHARDMILL_DIGITS_H
#define SHARDMILL_DIGITS_H

#include "kernel.h"

enum { MAX_DIGITS = 18 }; /* So few always fit. */

static inline void skip_spaces(Span *text) {
    while (text->at < text->end && *text->at == ' ') text->at++;
}

/* Takes the digits that start the text, and returns how many they were. */
static inline size_t read_digits_singly(Span *text, uint64_t *value) {
    const uint8_t *first = text->at;
    uint64_t sum = 0;
    for (; text->at < text->end && *text->at >= '0' && *text->at <= '9'; text->at++) sum = 10 * sum + *text->at - '0';
    *value = sum;
    return (size_t)(text->at - first);
}

/* The same, for numbers whose lengths vary. `limit` is where the memory around the text ends. */
static inline size_t read_digits_within(Span *text, const uint8_t *limit, uint64_t *value) {
    if (limit - text->at >= 8) { /* Eight at once, with no branch on how many there are. */
        uint64_t word = load64(text->at) ^ 0x3030303030303030u;
        uint64_t others = (word | ((word & 0x7F7F7F7F7F7F7F7Fu) + 0x7676767676767676u)) & 0x8080808080808080u;
        if (span_size(*text) < 8) others |= (uint64_t)0x80 << 8 * span_size(*text);
        size_t count = others ? (size_t)__builtin_ctzll(others) >> 3 : 0;
        if (count) {
            word <<= 64 - 8 * count;
            word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFu;
            word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFu;
            *value = (word * 10000 + (word >> 32)) & 0xFFFFFFFFu;
            text->at += count;
            return count;
        }
    }
    return read_digits_singly(text, value);
}

static inline size_t read_digits(Span *text, uint64_t *value) { return read_digits_within(text, text->end, value); }

#endif
