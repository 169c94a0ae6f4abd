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

enum { LANES = 256 };

/* Permutes up to LANES positions of one window. They advance side by side, since each by itself
 * is one long chain of dependent multiplications. */
ALSO_FOR_AVX2
static void permute_lanes(uint64_t *positions, size_t count, uint64_t start, uint64_t size, uint64_t key) {
    int bits = size > 16 ? 64 - __builtin_clzll(size - 1) : 4;
    int low_bits = bits / 2, high_bits = bits - low_bits;
    int rounds = bits < 12 ? 8 : 3; /* Narrow halves take longer to mix. */
    uint64_t low_mask = ((uint64_t)1 << low_bits) - 1, high_mask = ((uint64_t)1 << high_bits) - 1;
    uint64_t low[LANES], high[LANES];
    size_t outside[LANES];
    for (size_t i = 0; i < count; i++) outside[i] = i;
    while (count) {
        for (size_t i = 0; i < count; i++) {
            low[i] = (positions[outside[i]] - start) & low_mask;
            high[i] = (positions[outside[i]] - start) >> low_bits;
        }
        for (uint64_t round = 0; round < (uint64_t)rounds; round++) {
            uint64_t high_key = key + (2 * round + 1) * GOLDEN, low_key = high_key + GOLDEN;
            for (size_t i = 0; i < count; i++) high[i] = (high[i] + (mix(low[i] + high_key) >> 32)) & high_mask;
            for (size_t i = 0; i < count; i++) low[i] = (low[i] + (mix(high[i] + low_key) >> 32)) & low_mask;
        }
        size_t left = 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t permuted = high[i] << low_bits | low[i];
            positions[outside[i]] = start + permuted;
            outside[left] = outside[i];
            left += permuted >= size;
        }
        count = left;
    }
}

void permute(uint64_t *positions, size_t count, uint64_t size, uint64_t window, uint64_t seed) {
    for (size_t lanes; count; positions += lanes, count -= lanes) {
        uint64_t start = positions[0] - positions[0] % window;
        for (lanes = 1; lanes < count && lanes < LANES && positions[lanes] - start < window;) lanes++;
        permute_lanes(positions, lanes, start, size - start < window ? size - start : window, mix(seed + start * GOLDEN));
    }
}
