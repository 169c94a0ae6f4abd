/* Plain numbers in text, and lists of integers such as `5 6 8` or `[5, 6, 8]`. */
#include "digits.h"

int64_t read_integers(Span text, int64_t *values) {
    int64_t count = 0;
    if (span_size(text) >= 2 && text.at[0] == '[' && text.end[-1] == ']') text = (Span){text.at + 1, text.end - 1};
    for (skip_spaces(&text); text.at < text.end; skip_spaces(&text)) {
        if (count && *text.at == ',') {
            text.at++;
            skip_spaces(&text);
        } else if (count && text.at[-1] != ' ') {
            return -1;
        }
        bool negative = text.at < text.end && *text.at == '-';
        text.at += negative;
        uint64_t value;
        size_t digits = read_digits_singly(&text, &value);
        if (!digits || digits > MAX_DIGITS) return -1;
        values[count++] = negative ? -(int64_t)value : (int64_t)value;
    }
    return count;
}

bool read_number(Span text, const uint8_t *limit, bool as_double, int64_t *value) {
    static const uint64_t POWERS[] = {1, 10, 100, 1000, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    bool negative = text.at < text.end && *text.at == '-';
    text.at += negative;
    uint64_t whole, fraction = 0;
    size_t digits = read_digits_within(&text, limit, &whole), decimals = 0;
    if (text.at < text.end && *text.at == '.') text.at++, decimals = read_digits_within(&text, limit, &fraction);
    if (text.at != text.end || !digits || digits + decimals > (as_double ? 15 : MAX_DIGITS)) return false;
    if (!as_double) return *value = negative ? -(int64_t)whole : (int64_t)whole, !fraction;
    /* Both numbers are exact as doubles, so their quotient is rounded once. */
    double quotient = (double)(int64_t)(whole * POWERS[decimals] + fraction) / (double)(int64_t)POWERS[decimals];
    memcpy(value, &quotient, sizeof quotient);
    *value |= (int64_t)((uint64_t)negative << 63);
    return true;
}
