/* Whether a file is a flawless JPEG of the commonest kind: baseline, grey or YCbCr, in one scan.
 * It takes only what libjpeg would decode without a warning. Anything else, valid or not, is left to libjpeg. */
#include "jpeg.h"

enum { SOF0 = 0xC0, DHT = 0xC4, RST0 = 0xD0, SOI = 0xD8, EOI = 0xD9, SOS = 0xDA, DQT = 0xDB, DRI = 0xDD };
enum { APP0 = 0xE0, APP2 = 0xE2, APP14 = 0xEE, APP15 = 0xEF, COM = 0xFE };
enum { LONGEST_SIDE = 65500, MOST_UNITS = 1 << 18 /* So that no sum of DC differences overflows. */ };

typedef struct {
    Picture picture;
    size_t across, down; /* the first component's blocks in a unit */
    size_t restart_interval;
    unsigned quantizers_defined, quantizers_used;
    bool has_profile;
    Huffman tables[2][2]; /* DC and AC, by number */
} Header;

static inline size_t load16(const uint8_t *at) { return (size_t)at[0] << 8 | at[1]; }
static inline size_t ceiling(size_t amount, size_t unit) { return (amount + unit - 1) / unit; }

static bool starts_with(Span segment, const char *name, size_t size) {
    return span_size(segment) >= size && !memcmp(segment.at, name, size);
}

static bool take_marker(Span *in, unsigned marker) {
    if (span_size(*in) < 2 || load16(in->at) != (0xFF00 | marker)) return false;
    in->at += 2;
    return true;
}

static bool read_frame(Span in, Header *header) {
    if (header->picture.channels || span_size(in) < 6) return false;
    size_t height = load16(in.at + 1), width = load16(in.at + 3), count = in.at[5];
    if (in.at[0] != 8 || height - 1 >= LONGEST_SIDE || width - 1 >= LONGEST_SIDE || (count != 1 && count != 3) ||
        span_size(in) != 6 + 3 * count)
        return false;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *component = in.at + 6 + 3 * i;
        bool is_finer = count == 3 && i == 0 && (component[1] == 0x21 || component[1] == 0x22);
        if (component[0] != i + 1 || (component[1] != 0x11 && !is_finer) || component[2] > 3) return false;
        header->quantizers_used |= 1u << component[2];
    }
    header->picture.height = height;
    header->picture.width = width;
    header->picture.channels = count;
    header->across = in.at[7] >> 4;
    header->down = in.at[7] & 15;
    return true;
}

static bool read_quantizers(Span in, Header *header) {
    for (; span_size(in) >= 65 && *in.at < 4; in.at += 65) header->quantizers_defined |= 1u << *in.at;
    return in.at == in.end;
}

static bool read_tables(Span in, Header *header) {
    while (in.at < in.end) {
        unsigned is_ac = *in.at >> 4, number = *in.at++ & 15;
        if (is_ac > 1 || number > 1 || !huffman_read(&in, is_ac, &header->tables[is_ac][number])) return false;
    }
    return true;
}

/* libjpeg looks into three kinds, and passes over the rest. */
static bool read_metadata(unsigned marker, Span in, Header *header) {
    if (marker == APP0 && starts_with(in, "JFIF", 4)) return span_size(in) >= 14 && starts_with(in, "JFIF\0\1", 6);
    header->picture.has_metadata = true;
    if (marker == APP14 && starts_with(in, "Adobe", 5)) return span_size(in) >= 12 && in.at[11] == 1;
    if (marker != APP2 || !starts_with(in, "ICC_PROFILE", 11)) return true;
    bool is_first = !header->has_profile;
    header->has_profile = true;
    return is_first && span_size(in) > 14 && starts_with(in, "ICC_PROFILE\0\1\1", 14);
}

static bool read_segment(unsigned marker, Span in, Header *header) {
    switch (marker) {
    case SOF0: return read_frame(in, header);
    case DHT: return read_tables(in, header);
    case DQT: return read_quantizers(in, header);
    case DRI:
        if (span_size(in) == 2) header->restart_interval = load16(in.at);
        return span_size(in) == 2;
    default: return marker == COM || (marker >= APP0 && marker <= APP15 && read_metadata(marker, in, header));
    }
}

static bool read_scan_header(Span in, const Header *header, Unit *unit) {
    size_t count = header->picture.channels;
    if (!count || header->quantizers_used & ~header->quantizers_defined || span_size(in) != 4 + 2 * count ||
        in.at[0] != count || memcmp(in.end - 3, "\0\x3F\0", 3))
        return false;
    for (size_t i = 0; i < count; i++) {
        unsigned dc = in.at[2 + 2 * i] >> 4, ac = in.at[2 + 2 * i] & 15;
        if (in.at[1 + 2 * i] != i + 1 || dc > 1 || ac > 1 || !header->tables[0][dc].is_defined ||
            !header->tables[1][ac].is_defined)
            return false;
        for (size_t blocks = i ? 1 : header->across * header->down; blocks; blocks--) {
            unit->dc[unit->blocks] = &header->tables[0][dc];
            unit->ac[unit->blocks++] = &header->tables[1][ac];
        }
    }
    return true;
}

/* Takes the bytes up to the next marker, without the zero that follows each 0xFF among them. */
static Span take_codes(Span *in, uint8_t *scratch) {
    uint8_t *out = scratch;
    for (const uint8_t *mark; (mark = memchr(in->at, 0xFF, span_size(*in))); in->at += 2, *out++ = 0xFF) {
        memcpy(out, in->at, (size_t)(mark - in->at));
        out += mark - in->at;
        in->at = mark;
        if (span_size(*in) < 2 || mark[1]) break;
    }
    return (Span){scratch, out};
}

static bool read_scan(Span in, const Header *header, const Unit *unit, uint8_t *scratch, bool *has_bad_code) {
    size_t left = ceiling(header->picture.width, 8 * header->across) * ceiling(header->picture.height, 8 * header->down);
    if (left > MOST_UNITS) return false;
    for (unsigned interval = 0; left; interval++) {
        size_t units = header->restart_interval && header->restart_interval < left ? header->restart_interval : left;
        left -= units;
        if (!huffman_walk(take_codes(&in, scratch), unit, units, has_bad_code) ||
            !take_marker(&in, left ? RST0 + interval % 8 : EOI))
            return false;
    }
    return true;
}

bool read_jpeg(Span in, uint8_t *scratch, Picture *picture) {
    Header header = {0};
    if (!take_marker(&in, SOI)) return false;
    while (span_size(in) >= 4 && in.at[0] == 0xFF) {
        size_t marker = in.at[1], size = load16(in.at + 2);
        if (size < 2 || size + 2 > span_size(in)) return false;
        Span segment = {in.at + 4, in.at + 2 + size};
        in.at = segment.end;
        *picture = header.picture;
        Unit unit = {0};
        if (marker == SOS)
            return read_scan_header(segment, &header, &unit) &&
                   read_scan(in, &header, &unit, scratch, &picture->has_bad_code);
        if (!read_segment((unsigned)marker, segment, &header)) return false;
    }
    return false;
}
