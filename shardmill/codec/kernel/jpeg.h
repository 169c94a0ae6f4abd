/* What jpeg.c needs of huffman.c. */
#ifndef SHARDMILL_JPEG_H
#define SHARDMILL_JPEG_H

#include "kernel.h"

enum { LONGEST_CODE = 16, QUICK_BITS = 11, MOST_BLOCKS = 6 };

typedef struct {
    bool is_defined;
    uint16_t quick[1 << QUICK_BITS];    /* the step that some bits start with, or 0 if its code is longer */
    uint16_t pairs[1 << QUICK_BITS];    /* the same, joined with the next step wherever its code is there too */
    uint16_t steps[256];                /* in the order of their codes */
    uint32_t limits[LONGEST_CODE + 1];  /* by length: where its codes end, at full length */
    uint32_t offsets[LONGEST_CODE + 1]; /* by length: from a code to its place in `steps` */
} Huffman;

/* The tables of each block of a minimum coded unit. */
typedef struct {
    size_t blocks;
    const Huffman *dc[MOST_BLOCKS], *ac[MOST_BLOCKS];
} Unit;

/* Takes one table from a DHT segment. */
bool huffman_read(Span *in, bool is_ac, Huffman *table);
/* Whether the codes are exactly so many units. JPEG_SLACK bytes after them must be readable. */
bool huffman_walk(Span codes, const Unit *unit, size_t units, bool *has_bad_code);

#endif
