/* Row hashes, built on XXH64. docs/contributing/format.md defines them. */
#include "kernel.h"

static const uint64_t P1 = 0x9E3779B185EBCA87u, P2 = 0xC2B2AE3D27D4EB4Fu, P3 = 0x165667B19E3779F9u,
                      P4 = 0x85EBCA77C2B2AE63u, P5 = 0x27D4EB2F165667C5u;

static inline uint64_t rotate(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

static inline uint64_t absorb(uint64_t lane, uint64_t word) { return rotate(lane + word * P2, 31) * P1; }

static inline uint64_t xxh64(Span data, uint64_t seed) {
    size_t size = span_size(data);
    uint64_t hash = seed + P5;
    if (size >= 32) {
        uint64_t lanes[4] = {seed + P1 + P2, seed + P2, seed, seed - P1};
        for (; span_size(data) >= 32; data.at += 32)
            for (int i = 0; i < 4; i++) lanes[i] = absorb(lanes[i], load64(data.at + 8 * i));
        hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
        for (int i = 0; i < 4; i++) hash = (hash ^ absorb(0, lanes[i])) * P1 + P4;
    }
    hash += size;
    for (; span_size(data) >= 8; data.at += 8) hash = rotate(hash ^ absorb(0, load64(data.at)), 27) * P1 + P4;
    for (; span_size(data) >= 4; data.at += 4) hash = rotate(hash ^ load32(data.at) * P1, 23) * P2 + P3;
    for (; data.at < data.end; data.at++) hash = rotate(hash ^ *data.at * P5, 11) * P1;
    hash = (hash ^ hash >> 33) * P2;
    hash = (hash ^ hash >> 29) * P3;
    return hash ^ hash >> 32;
}

uint64_t hash_bytes(Span data) { return xxh64(data, 0); }

void hash_column(const Column *column, size_t rows, uint64_t *hashes) {
    int64_t width = column->kind == INT64 ? 8 : 4;
    for (size_t row = 0; row < rows; row++) {
        uint64_t hash = hashes[row];
        Range range = column_has(column, row) ? column_row(column, row) : (Range){0, 0};
        if (column->kind == BYTES)
            for (int64_t i = range.first; i < range.last; i++) hash = xxh64(column_bytes(column, i), hash);
        else if (range.first < range.last)
            hash = xxh64((Span){column->values + width * range.first, column->values + width * range.last}, hash);
        hashes[row] = hash + 1;
    }
}
