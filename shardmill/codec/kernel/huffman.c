/* Walks the Huffman codes of a baseline JPEG's scan (ITU-T T.81, annexes C and F). It needs only each
 * code's length and its place in the block, so it computes no coefficient. */
#include "jpeg.h"

/* A step is the bits to skip and, above them, how far it moves in a block of 64 coefficients. From any place,
 * a block that ends well reaches exactly 64 or goes beyond 128, and any other lands in between. */
enum { BLOCK = 64, LONGEST_MOVE = 16, BAD = 65 << 8, END_OF_BLOCK = 128 << 8 };

static uint16_t step_of(uint8_t symbol, unsigned length, bool is_ac) {
    unsigned zeros = symbol >> 4, bits = length + (symbol & 15);
    if (!is_ac) return (uint16_t)(symbol <= 11 ? 1 << 8 | bits : BAD);
    if (!symbol) return (uint16_t)(END_OF_BLOCK | bits);
    return (uint16_t)(symbol & 15 || zeros == 15 ? (zeros + 1) << 8 | bits : BAD);
}

static inline bool goes_on(uint16_t step) { return step && step >> 8 <= LONGEST_MOVE; }

/* `lengths` are those of the codes in `quick`. */
static void pair_up(Huffman *table, const uint8_t *lengths) {
    for (unsigned i = 0; i < 1 << QUICK_BITS; i++) {
        uint16_t first = table->quick[i];
        unsigned used = first & 31, next = i << used & ((1 << QUICK_BITS) - 1);
        bool fits = goes_on(first) && table->quick[next] != BAD && used + lengths[next] <= QUICK_BITS;
        table->pairs[i] = (uint16_t)(first + (fits ? table->quick[next] : 0));
    }
}

bool huffman_read(Span *in, bool is_ac, Huffman *table) {
    if (span_size(*in) < LONGEST_CODE) return false;
    const uint8_t *counts = in->at;
    in->at += LONGEST_CODE;
    memset(table->quick, 0, sizeof table->quick);
    uint8_t lengths[1 << QUICK_BITS] = {0};
    uint32_t next = 0; /* The next code, with zeros after it to make LONGEST_CODE bits. */
    for (unsigned length = 1, used = 0; length <= LONGEST_CODE; length++) {
        uint32_t width = 1u << (LONGEST_CODE - length), count = counts[length - 1];
        if (count > span_size(*in) || used + count > 256 || (next + count * width) >> LONGEST_CODE) return false;
        table->offsets[length] = used - next / width;
        for (; count; count--, next += width) {
            if (!is_ac && *in->at > 15) return false;
            uint16_t step = table->steps[used++] = step_of(*in->at++, length, is_ac);
            size_t first = next >> (LONGEST_CODE - QUICK_BITS), entries = width >> (LONGEST_CODE - QUICK_BITS);
            for (size_t i = 0; i < entries; i++) table->quick[first + i] = step;
            memset(lengths + first, (int)length, entries);
        }
        table->limits[length] = next;
    }
    if (is_ac) pair_up(table, lengths);
    return table->is_defined = true;
}

typedef struct {
    const uint8_t *at;
    uint64_t word; /* The next `count` bits, at its top. */
    unsigned count;
} Bits;

/* To 56 or more, which is enough for a step of any size and for one more lookup. */
static inline void refill(Bits *bits) {
    bits->word |= __builtin_bswap64(load64(bits->at)) >> bits->count;
    bits->at += (63 - bits->count) >> 3;
    bits->count |= 56;
}

static unsigned long_step(const Huffman *table, uint32_t code) {
    for (unsigned length = QUICK_BITS + 1; length <= LONGEST_CODE; length++)
        if (code < table->limits[length]) return table->steps[table->offsets[length] + (code >> (LONGEST_CODE - length))];
    return BAD;
}

/* It looks the code up before it refills, so that neither has to wait for the other. */
static inline unsigned take_step(Bits *bits, const Huffman *table, const uint16_t *lookup) {
    unsigned step = lookup[bits->word >> (64 - QUICK_BITS)];
    refill(bits);
    if (__builtin_expect(!step, 0)) step = long_step(table, (uint32_t)(bits->word >> (64 - LONGEST_CODE)));
    bits->word <<= step & 63;
    bits->count -= step & 63;
    return step >> 8;
}

bool huffman_walk(Span codes, const Unit *unit, size_t units, bool *has_bad_code) {
    Bits bits = {codes.at, 0, 0};
    refill(&bits);
    while (units--)
        for (size_t block = 0; block < unit->blocks; block++) {
            const Huffman *dc = unit->dc[block], *ac = unit->ac[block];
            unsigned place = take_step(&bits, dc, dc->quick);
            while (place < BLOCK - LONGEST_MOVE) place += take_step(&bits, ac, ac->pairs);
            while (place < BLOCK) place += take_step(&bits, ac, ac->quick);
            if (bits.at > codes.end + 8) return false;
            if (place > BLOCK && place <= 2 * BLOCK) {
                *has_bad_code = true;
                return false;
            }
        }
    return (size_t)(8 * (codes.end - bits.at) + bits.count) < 8;
}
