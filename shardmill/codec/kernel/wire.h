/* Reading the protobuf wire format from untrusted bytes. Nothing here reads past `in->end`. */
#ifndef SHARDMILL_WIRE_H
#define SHARDMILL_WIRE_H

#include "kernel.h"

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, GROUP_START = 3, GROUP_END = 4, FIXED32 = 5 };
enum { MAX_GROUP_DEPTH = 100 };

#define TAG(number, type) ((uint32_t)(number) << 3 | (type))

typedef struct {
    uint32_t tag;
    Span content; /* without the length, if it has one */
} Field;

static inline bool read_varint(Span *in, int max_bytes, uint64_t *value) {
    if (in->at < in->end && *in->at < 0x80) {
        *value = *in->at++;
        return true;
    }
    uint64_t result = 0;
    for (int i = 0; i < max_bytes && in->at < in->end; i++) {
        uint8_t byte = *in->at++;
        result |= (uint64_t)(byte & 0x7F) << 7 * i;
        if (byte < 0x80) {
            *value = result;
            return true;
        }
    }
    return false;
}

static inline uint64_t join_septets(uint32_t word) {
    return (word & 0x7F) | (word >> 1 & 0x3F80) | (word >> 2 & 0x1FC000) | (word >> 3 & 0xFE00000);
}

/* One of up to four bytes, in a long list. It has no branch on the size, which cannot be predicted there. */
static inline bool read_short_varint(Span *in, uint64_t *value) {
    if (span_size(*in) < 8) return false;
    uint32_t word = load32(in->at), ends = ~word & 0x80808080u;
    if (!ends) return false;
    *value = join_septets(word & (ends ^ (ends - 1)));
    in->at += (__builtin_ctz(ends) + 1) >> 3;
    return true;
}

static inline bool read_content(Span *in, uint64_t size, Field *field) {
    if (size > span_size(*in)) return false;
    field->content = (Span){in->at, in->at + size};
    in->at += size;
    return true;
}

static bool read_any_field(Span *in, Field *field, int depth) {
    uint64_t tag, value;
    if (!read_varint(in, 5, &tag) || tag > UINT32_MAX || tag >> 3 == 0) return false;
    field->tag = (uint32_t)tag;
    field->content = *in;
    switch (tag & 7) {
    case VARINT: return read_varint(in, 10, &value);
    case FIXED64: return read_content(in, 8, field);
    case FIXED32: return read_content(in, 4, field);
    case DELIMITED: return read_varint(in, 5, &value) && read_content(in, value, field);
    case GROUP_END: return depth > 0;
    case GROUP_START:
        for (Field inner; depth < MAX_GROUP_DEPTH && read_any_field(in, &inner, depth + 1);)
            if ((inner.tag & 7) == GROUP_END) return inner.tag == tag + 1;
        return false;
    default: return false;
    }
}

static inline bool read_field(Span *in, Field *field) {
    /* Nearly every field is delimited, with one byte for its tag and one for its length. */
    if (span_size(*in) >= 2 && (in->at[0] & 0x87) == DELIMITED && in->at[0] >> 3 && in->at[1] < 0x80) {
        field->tag = in->at[0];
        in->at += 2;
        return read_content(in, in->at[-1], field);
    }
    /* Copies, so that the caller's own variables can stay in registers. */
    Span rest = *in;
    Field read = {0};
    bool ok = read_any_field(&rest, &read, 0);
    *in = rest;
    *field = read;
    return ok;
}

#endif
