/* An open-addressed table of values. A slot is 0, or a hash's top bits above a value's number plus one. */
#include "kernel.h"

static const uint64_t NUMBER_MASK = ((uint64_t)1 << 40) - 1;

static bool holds(const Index *index, uint64_t slot, Span value, uint64_t hash) {
    size_t number = (slot & NUMBER_MASK) - 1, size = span_size(value);
    if ((slot ^ hash) & ~NUMBER_MASK || number >= index->count) return false;
    uint64_t start = (uint64_t)index->starts[number], end = (uint64_t)index->ends[number];
    if (start > end || end > span_size(index->data) || end - start != size) return false;
    const uint8_t *own = index->data.at + start;
    if (size >= 8 && size <= 16) /* Most ids and words, without a call. */
        return load64(own) == load64(value.at) && load64(own + size - 8) == load64(value.end - 8);
    return !size || !memcmp(own, value.at, size);
}

/* Returns the slot that holds a value, or else the empty one where it would go, or NULL if the table is full. */
static uint64_t *slot_for(const Index *index, Span value, uint64_t hash) {
    for (size_t step = 0; step < index->size; step++) {
        uint64_t *slot = index->slots + ((hash + step) & (index->size - 1));
        if (!*slot || holds(index, *slot, value, hash)) return slot;
    }
    return NULL;
}

enum { BATCH = 32 };

/* A search waits for memory three times in a row: for the slot, the offsets and the bytes. This starts all of a
 * batch's waits together. */
static void prefetch(const Index *index, const uint64_t *hashes, size_t count) {
    size_t numbers[BATCH], mask = index->size - 1;
    for (size_t i = 0; i < count; i++) __builtin_prefetch(index->slots + (hashes[i] & mask));
    for (size_t i = 0; i < count; i++) {
        size_t number = (index->slots[hashes[i] & mask] & NUMBER_MASK) - 1;
        numbers[i] = number < index->count ? number : 0;
        __builtin_prefetch(index->starts + numbers[i]);
    }
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch((void *)((uintptr_t)index->data.at + (uintptr_t)index->starts[numbers[i]]));
}

void index_find(const Index *index, const uint8_t *data, const int64_t *starts, const int64_t *ends, size_t count,
                bool adding, int64_t *numbers) {
    for (size_t first = 0; first < count; first += BATCH) {
        size_t size = count - first < BATCH ? count - first : BATCH;
        Span values[BATCH];
        uint64_t hashes[BATCH];
        for (size_t i = 0; i < size; i++) {
            values[i] = (Span){data + starts[first + i], data + ends[first + i]};
            hashes[i] = hash_bytes(values[i]);
        }
        if (index->size && index->count) prefetch(index, hashes, size);
        for (size_t i = 0; i < size; i++) {
            uint64_t *slot = slot_for(index, values[i], hashes[i]);
            if (adding && slot && !*slot) *slot = (hashes[i] & ~NUMBER_MASK) | (first + i + 1);
            numbers[first + i] = slot ? (int64_t)(*slot & NUMBER_MASK) - 1 : -1;
        }
    }
}
