/* Columns to framed tensorflow.Example messages.
 *
 * A protobuf message puts its length before its content, so records are written backwards:
 * each length is known by the time that it is needed. */
#include "kernel.h"

static inline size_t varint_size(uint64_t value) {
    return value < 0x80 ? 1 : (size_t)(70 - __builtin_clzll(value)) / 7;
}

/* The size of a length-delimited field. All of our field numbers fit a one-byte tag. */
static inline size_t field_size(size_t content) { return 1 + varint_size(content) + content; }

static inline size_t list_size(const Column *column, Range row) {
    size_t size = 0;
    if (column->kind == BYTES) {
        for (int64_t i = row.first; i < row.last; i++)
            size += field_size(span_size(column_bytes(column, i)));
        return size;
    }
    if (column->kind == FLOAT) size = 4 * (size_t)(row.last - row.first);
    else
        for (int64_t i = row.first; i < row.last; i++)
            size += varint_size(load64(column->values + 8 * i));
    return size ? field_size(size) : 0;
}

void encode_sizes(const Column *columns, size_t count, size_t rows, int64_t *sizes) {
    memset(sizes, 0, rows * sizeof *sizes);
    for (const Column *column = columns; column < columns + count; column++) {
        size_t key = field_size(span_size(column->name));
        for (size_t row = 0; row < rows; row++) {
            if (!column_has(column, row)) continue;
            size_t feature = field_size(list_size(column, column_row(column, row)));
            sizes[row] += (int64_t)field_size(key + field_size(feature));
        }
    }
    for (size_t row = 0; row < rows; row++)
        sizes[row] = (int64_t)field_size((size_t)sizes[row]) + FRAME_OVERHEAD;
}

/* Each prepend_* writes just before `at`, and returns the new start. */

static inline uint8_t *prepend_varint(uint8_t *at, uint64_t value) {
    if (value < 0x80) {
        *--at = (uint8_t)value;
        return at;
    }
    uint8_t *start = at - varint_size(value), *next = start;
    for (; value >= 0x80; value >>= 7) *next++ = (uint8_t)(value | 0x80);
    *next = (uint8_t)value;
    return start;
}

/* Makes [at, end) the content of field `number`. */
static inline uint8_t *prepend_header(uint8_t *at, const uint8_t *end, unsigned number) {
    at = prepend_varint(at, (uint64_t)(end - at));
    *--at = (uint8_t)(number << 3 | 2);
    return at;
}

static inline uint8_t *prepend_bytes(uint8_t *at, Span content) {
    uint8_t *start = at - span_size(content);
    memcpy(start, content.at, span_size(content));
    return prepend_header(start, at, 1);
}

static inline uint8_t *prepend_list(uint8_t *at, const Column *column, Range row) {
    if (row.first == row.last) return at;
    if (column->kind == FLOAT)
        return prepend_bytes(at, (Span){column->values + 4 * row.first, column->values + 4 * row.last});
    if (column->kind == BYTES) {
        for (int64_t i = row.last; i-- > row.first;) at = prepend_bytes(at, column_bytes(column, i));
        return at;
    }
    const uint8_t *end = at;
    for (int64_t i = row.last; i-- > row.first;) at = prepend_varint(at, load64(column->values + 8 * i));
    return prepend_header(at, end, 1);
}

void encode_row(const Column *columns, size_t count, size_t row, uint8_t *end) {
    uint8_t *payload_end = end - 4, *at = payload_end;
    while (count--) {
        const Column *column = columns + count;
        if (!column_has(column, row)) continue;
        const uint8_t *entry_end = at;
        at = prepend_list(at, column, column_row(column, row));
        at = prepend_header(at, entry_end, column->kind); /* Feature.kind */
        at = prepend_header(at, entry_end, 2);            /* the map entry's value */
        at = prepend_bytes(at, column->name);             /* and its key */
        at = prepend_header(at, entry_end, 1);            /* Features.feature */
    }
    at = prepend_header(at, payload_end, 1); /* Example.features */
    frame_seal(at - FRAME_HEADER, (size_t)(payload_end - at));
}
