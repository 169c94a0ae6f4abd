/* A seeded permutation that is computed one position at a time, with no table.
 *
 * A Feistel network permutes the smallest power of two that holds the range, and is applied again
 * until the result falls inside it. Saved reader states depend on every constant here. */
#include "kernel.h"

static const uint64_t GOLDEN = 0x9E3779B97F4A7C15u, MIX_1 = 0xBF58476D1CE4E5B9u, MIX_2 = 0x94D049BB133111EBu;

static inline uint64_t mix(uint64_t word) {
    word = (word ^ word >> 30) * MIX_1;
    return (word ^ word >> 27) * MIX_2;
}

static inline uint64_t permute_one(uint64_t position, uint64_t size, uint64_t key) {
    int bits = size > 16 ? 64 - __builtin_clzll(size - 1) : 4;
    int low_bits = bits / 2, high_bits = bits - low_bits;
    int rounds = bits < 12 ? 8 : 3; /* Narrow halves take longer to mix. */
    uint64_t low_mask = ((uint64_t)1 << low_bits) - 1, high_mask = ((uint64_t)1 << high_bits) - 1;
    do {
        uint64_t low = position & low_mask, high = position >> low_bits, round_key = key;
        for (int round = 0; round < rounds; round++) {
            high = (high + (mix(low + (round_key += GOLDEN)) >> 32)) & high_mask;
            low = (low + (mix(high + (round_key += GOLDEN)) >> 32)) & low_mask;
        }
        position = high << low_bits | low;
    } while (position >= size);
    return position;
}

void permute(uint64_t *positions, size_t count, uint64_t size, uint64_t window, uint64_t seed) {
    for (size_t i = 0; i < count; i++) {
        uint64_t start = positions[i] < window ? 0 : positions[i] - positions[i] % window;
        uint64_t length = size - start < window ? size - start : window;
        positions[i] = start + permute_one(positions[i] - start, length, mix(seed + start * GOLDEN));
    }
}
