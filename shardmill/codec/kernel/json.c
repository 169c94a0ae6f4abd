/* JSON objects whose wanted members are integers, or lists of them: token ids, above all.
 * It takes only what is plainly valid. Anything else, valid or not, is left to a full parser. */
#include "digits.h"

static inline bool take(Span *text, uint8_t byte) {
    skip_spaces(text);
    return text->at < text->end && *text->at == byte && text->at++;
}

/* One with no escapes, and nothing but printable ASCII. */
static inline bool take_string(Span *text, Span *content) {
    if (!take(text, '"')) return false;
    content->at = text->at;
    while (text->at < text->end && *text->at >= ' ' && *text->at < 0x7F && *text->at != '"' && *text->at != '\\') text->at++;
    content->end = text->at;
    return text->at < text->end && *text->at++ == '"';
}

static inline bool take_integer(Span *text, int64_t *value) {
    skip_spaces(text);
    bool negative = text->at < text->end && *text->at == '-';
    if (__builtin_expect(negative, 0)) text->at++;
    const uint8_t *first = text->at;
    uint64_t size;
    size_t digits = read_digits(text, &size);
    *value = negative ? -(int64_t)size : (int64_t)size;
    return digits - 1 < MAX_DIGITS && !((*first == '0') & ((digits > 1) | negative));
}

/* Returns the place after the values, or NULL. With a `step` of 0, they all land on one place. */
static inline int64_t *take_value(Span *text, int64_t *values, size_t step, bool *is_list) {
    if (!(*is_list = take(text, '['))) return take_integer(text, values) ? values + step : NULL;
    if (take(text, ']')) return values;
    Span rest = *text; /* A copy that can stay in registers. */
    do {
        if (!take_integer(&rest, values)) return NULL;
        values += step;
    } while (take(&rest, ','));
    *text = rest;
    return take(text, ']') ? values : NULL;
}

bool read_json_row(Span text, size_t row, Member *members, size_t count) {
    size_t found = 0;
    if (!take(&text, '{')) return false;
    do {
        Span name, ignored;
        if (!take_string(&text, &name) || !take(&text, ':')) return false;
        Member *member = members;
        while (member < members + count &&
               (span_size(member->name) != span_size(name) || memcmp(member->name.at, name.at, span_size(name))))
            member++;
        bool is_list;
        if (member == members + count) {
            int64_t unwanted;
            skip_spaces(&text);
            bool is_string = text.at < text.end && *text.at == '"';
            if (is_string ? !take_string(&text, &ignored) : !take_value(&text, &unwanted, 0, &is_list)) return false;
            continue;
        }
        size_t used = (size_t)member->row_splits[row];
        if (member->rows != row || member->capacity - used <= span_size(text) / 2) return false;
        int64_t *end = take_value(&text, member->values + used, 1, &is_list);
        if (!end || (row && is_list != member->is_list)) return false;
        member->is_list = is_list;
        member->row_splits[++member->rows] = end - member->values;
        found++;
    } while (take(&text, ','));
    return take(&text, '}') && text.at == text.end && found == count;
}
