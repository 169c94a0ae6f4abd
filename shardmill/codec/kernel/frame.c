/* TFRecord framing. */
#include "kernel.h"

static uint32_t masked_crc(const uint8_t *data, size_t size) {
    uint32_t crc = crc32c(data, size);
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8u;
}

static bool length_is_intact(const uint8_t *frame) {
    return masked_crc(frame, 8) == load32(frame + 8);
}

void frame_seal(uint8_t *frame, size_t payload_size) {
    uint64_t length = payload_size;
    uint32_t length_crc = masked_crc((const uint8_t *)&length, 8);
    uint32_t payload_crc = masked_crc(frame + FRAME_HEADER, payload_size);
    memcpy(frame, &length, 8);
    memcpy(frame + 8, &length_crc, 4);
    memcpy(frame + FRAME_HEADER + payload_size, &payload_crc, 4);
}

bool frame_is_intact(Span frame) {
    if (span_size(frame) < FRAME_OVERHEAD) return false;
    size_t payload_size = span_size(frame) - FRAME_OVERHEAD;
    return load64(frame.at) == payload_size && length_is_intact(frame.at) &&
           masked_crc(frame.at + FRAME_HEADER, payload_size) == load32(frame.end - 4);
}

size_t frame_scan(Span data, int64_t *offsets, bool *damaged) {
    size_t count = 0;
    offsets[0] = 0;
    *damaged = false;
    while (span_size(data) >= FRAME_HEADER) {
        if (!length_is_intact(data.at)) {
            *damaged = true;
            break;
        }
        uint64_t length = load64(data.at);
        if (span_size(data) < FRAME_OVERHEAD || length > span_size(data) - FRAME_OVERHEAD) break;
        data.at += length + FRAME_OVERHEAD;
        offsets[count + 1] = offsets[count] + (int64_t)length + FRAME_OVERHEAD;
        count++;
    }
    return count;
}
