/* Columns to packed rows, and packed rows to framed tensorflow.Example messages. docs/contributing/architecture.md has the layout.
 *
 * A short value is copied as one whole word, so every output needs SLACK bytes to spare after its end. */
#include "wire.h"

/* What the low two bits of a feature's mark say. The others are a Kind, whose content the list wraps in one field. */
enum { WHOLE_LIST = 0 };

static inline size_t varint_size(uint64_t value) { return (size_t)((63 - __builtin_clzll(value | 1)) * 9 + 73) >> 6; }

/* The size of a length-delimited field. All of our field numbers fit a one-byte tag. */
static inline size_t field_size(size_t content) { return content < 0x80 ? 2 + content : 1 + varint_size(content) + content; }

static inline size_t list_size(unsigned form, size_t content) {
    return form == BYTES || (form != WHOLE_LIST && content) ? field_size(content) : content;
}

static inline size_t entry_size(size_t name, size_t list) {
    return name + list < 0x80 - 6 ? name + list + 8 : field_size(field_size(name) + field_size(field_size(list)));
}

static inline uint8_t *put_varint(uint8_t *at, uint64_t value) {
    size_t size = varint_size(value);
    if (size <= 4) { /* With no branch on the size, which cannot be predicted. */
        uint32_t word = (uint32_t)((value & 0x7F) | (value << 1 & 0x7F00) | (value << 2 & 0x7F0000) | (value << 3 & 0x7F000000));
        word |= 0x808080u >> (32 - 8 * size);
        memcpy(at, &word, 4);
        return at + size;
    }
    for (; value >= 0x80; value >>= 7) *at++ = (uint8_t)(value | 0x80);
    *at = (uint8_t)value;
    return at + 1;
}

static inline uint8_t *put_header(uint8_t *at, unsigned number, size_t size) {
    *at = (uint8_t)(number << 3 | 2);
    return put_varint(at + 1, size);
}

/* `limit` is where the memory around the content ends. */
static inline uint8_t *put_bytes(uint8_t *at, Span content, const uint8_t *limit) {
    if (span_size(content) <= 16 && limit - content.at >= 16) memcpy(at, content.at, 16);
    else memcpy(at, content.at, span_size(content));
    return at + span_size(content);
}

static inline uint8_t *put_mark(uint8_t *at, unsigned form, size_t content) {
    size_t mark = (content << 2 | form) + 1;
    return mark < 0x80 ? (*at = (uint8_t)mark, at + 1) : put_varint(at, mark);
}

size_t pack_bound(const Column *columns, size_t count, size_t rows) {
    size_t bound = SLACK + rows * (PACKED_HEADER + 10 * count);
    for (size_t i = 0; rows && i < count; i++) {
        Range all = {column_row(columns + i, 0).first, column_row(columns + i, rows - 1).last};
        bound += 11 * (size_t)(all.last - all.first);
        if (columns[i].kind == BYTES) bound += (size_t)(columns[i].value_offsets[all.last] - columns[i].value_offsets[all.first]);
    }
    return bound;
}

/* Returns the place after the feature, and gives the size of its list in an Example. */
static inline uint8_t *pack_feature(uint8_t *at, const Column *column, Range row, size_t *list) {
    const uint8_t *values = column->values;
    size_t content = 0;
    if (column->kind == INT64) {
        for (int64_t i = row.first; i < row.last; i++) content += varint_size(load64(values + 8 * i));
        at = put_mark(at, INT64, content);
        for (int64_t i = row.first; i < row.last; i++) at = put_varint(at, load64(values + 8 * i));
    } else if (column->kind == FLOAT || row.last - row.first == 1) {
        Span span = column->kind == FLOAT ? (Span){values + 4 * row.first, values + 4 * row.last} : column_bytes(column, row.first);
        at = put_bytes(put_mark(at, column->kind, content = span_size(span)), span, column->values_end);
    } else {
        for (int64_t i = row.first; i < row.last; i++) content += field_size(span_size(column_bytes(column, i)));
        at = put_mark(at, WHOLE_LIST, *list = content);
        for (int64_t i = row.first; i < row.last; i++)
            at = put_bytes(put_header(at, 1, span_size(column_bytes(column, i))), column_bytes(column, i), column->values_end);
        return at;
    }
    *list = list_size(column->kind, content);
    return at;
}

bool pack_rows(const Column *restrict columns, size_t count, size_t rows, uint8_t *restrict out, int64_t *offsets) {
    uint8_t *at = out;
    for (size_t row = 0; row < rows; row++) {
        uint8_t *start = at;
        size_t entries = 0, list;
        offsets[row] = start - out;
        at += PACKED_HEADER;
        for (const Column *column = columns; column < columns + count; column++) {
            if (!column_has(column, row)) *at++ = 0;
            else at = pack_feature(at, column, column_row(column, row), &list), entries += entry_size(span_size(column->name), list);
        }
        if (entries > INT32_MAX) return false;
        memcpy(start, &(uint32_t){(uint32_t)entries}, PACKED_HEADER);
    }
    offsets[rows] = at - out;
    return true;
}

size_t expanded_size(Span packed) {
    return span_size(packed) < PACKED_HEADER ? 0 : field_size(load32(packed.at)) + FRAME_OVERHEAD;
}

void prepare_key(Key *key, Span name) {
    key->name = name;
    if (span_size(name) > sizeof key->start - 4) return;
    memcpy(key->start, (uint8_t[]){0x0A, 0, 0x0A, (uint8_t)span_size(name)}, 4);
    memcpy(key->start + 4, name.at, span_size(name));
}

/* Writes an entry of Features up to its list's content. */
static inline uint8_t *put_entry(uint8_t *at, const Key *key, unsigned form, size_t content, size_t list) {
    size_t name = span_size(key->name), wrapper = list - content;
    unsigned kind = form == WHOLE_LIST ? BYTES : form;
    if (name <= sizeof key->start - 4 && name + list < 0x80 - 6) { /* Every length is one byte. */
        memcpy(at, key->start, sizeof key->start);
        at[1] = (uint8_t)(name + list + 6);
        uint64_t tags = 0x12 | (list + 2) << 8 | (kind << 3 | 2) << 16 | list << 24 | (uint64_t)0x0A << 32 | content << 40;
        memcpy(at + 4 + name, &tags, 8);
        return at + 8 + name + wrapper;
    }
    at = put_header(at, 1, field_size(name) + field_size(field_size(list)));
    at = put_bytes(put_header(at, 1, name), key->name, key->name.end);
    at = put_header(put_header(at, 2, field_size(list)), kind, list);
    return wrapper ? put_header(at, 1, content) : at;
}

static inline bool read_mark(Span *in, uint64_t *mark) {
    if (in->at == in->end || *in->at >= 0x80) return read_varint(in, 5, mark);
    *mark = *in->at++;
    return true;
}

bool expand_row(Span *packed, const uint8_t *limit, const Key *restrict keys, size_t count, Span frame) {
    if (span_size(*packed) < PACKED_HEADER || expanded_size(*packed) != span_size(frame)) return false;
    Span rest = {packed->at + PACKED_HEADER, packed->end};
    uint8_t *payload = (uint8_t *)frame.at + FRAME_HEADER, *at = put_header(payload, 1, load32(packed->at));
    const uint8_t *end = frame.end - 4;
    for (const Key *key = keys; key < keys + count; key++) {
        uint64_t mark;
        if (!read_mark(&rest, &mark)) return false;
        if (!mark--) continue;
        size_t content = mark >> 2, list = list_size(mark & 3, content);
        if (content > span_size(rest) || entry_size(span_size(key->name), list) > (size_t)(end - at)) return false;
        at = put_bytes(put_entry(at, key, mark & 3, content, list), (Span){rest.at, rest.at + content}, limit);
        rest.at += content;
    }
    if (at != end) return false;
    frame_seal(payload - FRAME_HEADER, (size_t)(end - payload));
    *packed = rest;
    return true;
}
