/* CRC-32C, by the processor's own instruction where it has one. */
#include "kernel.h"

#define POLYNOMIAL 0x82F63B78u /* Castagnoli's, reflected */

/* table[k][b] is the remainder of byte b followed by k zero bytes. */
static uint32_t table[8][256];

uint32_t (*crc32c)(const uint8_t *data, size_t size) = crc32c_portable;

uint32_t crc32c_portable(const uint8_t *data, size_t size) {
    uint32_t crc = ~0u;
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = load64(data) ^ crc;
        crc = 0;
        for (int byte = 0; byte < 8; byte++) crc ^= table[7 - byte][(word >> 8 * byte) & 0xFF];
    }
    for (; size; size--) crc = (crc >> 8) ^ table[0][(crc ^ *data++) & 0xFF];
    return ~crc;
}

#if defined(__x86_64__)
#include <nmmintrin.h>
#define TARGET "sse4.2"
#define STEP64(crc, word) _mm_crc32_u64(crc, word)
#define STEP32(crc, word) _mm_crc32_u32((uint32_t)(crc), word)
#define STEP8(crc, byte) _mm_crc32_u8((uint32_t)(crc), byte)
#define SUPPORTED __builtin_cpu_supports("sse4.2")
#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
#ifdef __clang__
#define TARGET "crc"
#define INSTRUCTION(name) __builtin_arm_##name
#define STEP64(crc, word) INSTRUCTION(crc32cd)((uint32_t)(crc), word)
#else
#define TARGET "+crc"
#define INSTRUCTION(name) __builtin_aarch64_##name
#define STEP64(crc, word) INSTRUCTION(crc32cx)((uint32_t)(crc), word)
#endif
#define STEP32(crc, word) INSTRUCTION(crc32cw)((uint32_t)(crc), word)
#define STEP8(crc, byte) INSTRUCTION(crc32cb)((uint32_t)(crc), byte)
#ifdef __linux__
#include <sys/auxv.h>
#define SUPPORTED (getauxval(AT_HWCAP) & HWCAP_CRC32)
#else
#define SUPPORTED true
#endif
#endif

#ifdef TARGET
__attribute__((target(TARGET))) static uint32_t crc32c_hardware(const uint8_t *data, size_t size) {
    uint64_t crc = ~0u;
    for (; size >= 8; data += 8, size -= 8) crc = STEP64(crc, load64(data));
    if (size >= 4) {
        crc = STEP32(crc, load32(data));
        data += 4;
        size -= 4;
    }
    for (; size; size--) crc = STEP8(crc, *data++);
    return ~(uint32_t)crc;
}
#endif

void crc32c_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int zeros = 0; zeros < 8; zeros++) {
            for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? POLYNOMIAL : 0);
            table[zeros][byte] = crc;
        }
    }
#ifdef TARGET
    if (SUPPORTED) crc32c = crc32c_hardware;
#endif
}
