/* Resizes RGB pixels, down the columns and then along the rows, by weights that the caller gives. */
#include "kernel.h"

enum { HALF = 1 << (WEIGHT_BITS - 1) };

typedef int32_t Lanes __attribute__((vector_size(16)));

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__)
__attribute__((target_clones("avx2", "default")))
#endif
void resize_row(const uint8_t *pixels, size_t width, Taps down, size_t row, Taps along, int32_t *restrict sums, uint8_t *restrict out) {
    size_t size = 3 * width;
    for (size_t i = 0; i < size; i++) sums[i] = HALF;
    for (size_t tap = 0; tap < down.size; tap++) {
        const uint8_t *restrict source = pixels + ((size_t)down.starts[row] + tap) * size;
        uint16_t weight = (uint16_t)down.weights[row * down.size + tap];
        for (size_t i = 0; weight && i < size; i++) sums[i] += source[i] * weight;
    }
    for (size_t i = 0; i < size; i++) sums[i] >>= WEIGHT_BITS;

    for (size_t column = 0; column < along.count; column++, out += 3) {
        const int32_t *source = sums + 3 * along.starts[column];
        const int64_t *weights = along.weights + column * along.size;
        Lanes sum = {HALF, HALF, HALF, HALF}, pixel; /* The fourth lane is spare. */
        for (size_t tap = 0; tap < along.size; tap++) {
            memcpy(&pixel, source + 3 * tap, sizeof pixel);
            sum += pixel * (int32_t)weights[tap];
        }
        sum >>= WEIGHT_BITS;
        for (int channel = 0; channel < 3; channel++) out[channel] = (uint8_t)sum[channel];
    }
}
