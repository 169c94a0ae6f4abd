/* Resizes RGB pixels, down the columns and then along the rows, by weights that the caller gives. */
#include "kernel.h"

enum { HALF = 1 << (WEIGHT_BITS - 1) };

typedef int32_t Lanes __attribute__((vector_size(16)));

#define INLINE static inline __attribute__((always_inline))

INLINE void mix_rows(const uint8_t *restrict rows, size_t size, const int64_t *weights, size_t taps, int32_t *restrict sums) {
    for (size_t i = 0; i < size; i++) {
        int32_t sum = HALF;
        for (size_t tap = 0; tap < taps; tap++) sum += rows[tap * size + i] * (int16_t)weights[tap];
        sums[i] = sum >> WEIGHT_BITS;
    }
}

INLINE void mix_columns(const int32_t *restrict sums, Taps along, size_t taps, uint8_t *restrict out) {
    for (size_t column = 0; column < along.count; column++, out += 3) {
        const int32_t *source = sums + 3 * along.starts[column];
        Lanes sum = {HALF, HALF, HALF, HALF}, pixel; /* The fourth lane is spare. */
        for (size_t tap = 0; tap < taps; tap++) {
            memcpy(&pixel, source + 3 * tap, sizeof pixel);
            sum += pixel * (int32_t)along.weights[column * taps + tap];
        }
        sum >>= WEIGHT_BITS;
        for (int channel = 0; channel < 3; channel++) out[channel] = (uint8_t)sum[channel];
    }
}

/* Runs a call with `taps` as a constant where it is a usual one, so that its loop is unrolled. */
#define WITH_TAPS(count, call)                       \
    switch (count) {                                 \
    case 2: { enum { taps = 2 }; call; } break;      \
    case 3: { enum { taps = 3 }; call; } break;      \
    case 4: { enum { taps = 4 }; call; } break;      \
    case 5: { enum { taps = 5 }; call; } break;      \
    case 6: { enum { taps = 6 }; call; } break;      \
    default: { size_t taps = (count); call; } break; \
    }

ALSO_FOR_AVX2
void resize_row(const uint8_t *pixels, size_t width, Taps down, size_t row, Taps along, int32_t *sums, uint8_t *out) {
    const uint8_t *rows = pixels + (size_t)down.starts[row] * 3 * width;
    WITH_TAPS(down.size, mix_rows(rows, 3 * width, down.weights + row * down.size, taps, sums))
    WITH_TAPS(along.size, mix_columns(sums, along, taps, out))
}
