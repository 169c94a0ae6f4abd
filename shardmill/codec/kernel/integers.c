/* Lists of integers in text, such as `5 6 8` or `[5, 6, 8]`. */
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
