/* Decodes part of a JPEG, with the libjpeg-turbo that Pillow has loaded. Neither Pillow nor simplejpeg offers that.
 *
 * Pillow ships no headers, so this declares the start of two structures, which libjpeg's binary interface fixes.
 * The library itself checks the version and size that a caller claims, and one that refuses them is not used. */
#include "kernel.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdlib.h>

enum { GREY = 1, RGB = 2, YCBCR = 3 };

/* At the sides of what it decodes, libjpeg smooths colours as if the image ended. So it decodes this much more. */
enum { MARGIN = 4 };

typedef struct Decoder Decoder;

typedef struct { /* jpeg_error_mgr */
    void (*on_error)(Decoder *);
    void (*on_message)(Decoder *, int level);
    uint64_t rest[64];
} Handlers;

struct Decoder { /* jpeg_decompress_struct, and then our own */
    Handlers *handlers;
    void *memory_manager, *progress_monitor, *client_data;
    int is_decompressor, state;
    void *source;
    unsigned width, height;
    int components, stored_colours, wanted_colours;
    unsigned scale_numerator, scale_denominator;
    double gamma;
    int is_buffered, is_raw, dct_method, smooths_colours;
    int other_options[8];
    unsigned output_width, output_height;
    int colour_components, output_components;
    uint64_t rest[128];

    Handlers own_handlers;
    jmp_buf escape;
};

typedef struct {
    int version;
    size_t size;
} Interface;

/* Those of libjpeg 6b and 8 on 64-bit systems. libjpeg-turbo is built with one or the other. */
static const Interface INTERFACES[] = {{62, 632}, {80, 656}};

static struct {
    const Interface *interface; /* NULL until the library is ready for use */
    Handlers *(*std_error)(Handlers *);
    void (*CreateDecompress)(Decoder *, int version, size_t size);
    void (*mem_src)(Decoder *, const uint8_t *, unsigned long size);
    int (*read_header)(Decoder *, int needs_image);
    int (*start_decompress)(Decoder *);
    void (*crop_scanline)(Decoder *, unsigned *left, unsigned *width);
    unsigned (*skip_scanlines)(Decoder *, unsigned count);
    unsigned (*read_scanlines)(Decoder *, uint8_t **rows, unsigned count);
    void (*destroy_decompress)(Decoder *);
} jpeg;

static void on_error(Decoder *decoder) { longjmp(decoder->escape, 1); }

static void on_message(Decoder *decoder, int level) {
    if (level < 0) on_error(decoder); /* A warning. The rest are traces. */
}

typedef bool Work(Decoder *, void *argument);

static bool attempt(Decoder *decoder, const Interface *interface, Work *work, void *argument) {
    if (setjmp(decoder->escape)) return false;
    jpeg.CreateDecompress(decoder, interface->version, interface->size);
    return !work || work(decoder, argument);
}

/* Does some work with a new decoder. Any error or warning of libjpeg's ends it, and gives false. */
static bool with_decoder(const Interface *interface, Work *work, void *argument) {
    if (!interface) return false;
    Decoder decoder = {0};
    decoder.handlers = jpeg.std_error(&decoder.own_handlers);
    decoder.handlers->on_error = on_error;
    decoder.handlers->on_message = on_message;
    bool is_done = attempt(&decoder, interface, work, argument);
    jpeg.destroy_decompress(&decoder);
    return is_done;
}

#define FIND(name) (jpeg.name = (__typeof__(jpeg.name))dlsym(library, "jpeg_" #name))

bool libjpeg_open(const char *path) {
    if (jpeg.interface) return true;
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    /* Only libjpeg-turbo 3 and later has the first of these. Earlier ones had faults in skipping rows. */
    if (!library || !dlsym(library, "jpeg12_crop_scanline") || !FIND(std_error) || !FIND(CreateDecompress) ||
        !FIND(mem_src) || !FIND(read_header) || !FIND(start_decompress) || !FIND(crop_scanline) ||
        !FIND(skip_scanlines) || !FIND(read_scanlines) || !FIND(destroy_decompress))
        return false;
    for (size_t i = 0; i < sizeof INTERFACES / sizeof *INTERFACES; i++)
        if (with_decoder(INTERFACES + i, NULL, NULL)) jpeg.interface = INTERFACES + i;
    return jpeg.interface;
}

/* Whether a frame is sampled 1x1, 2x1, 1x2 or 2x2. With others, libjpeg misplaces the colours of a part of an image. */
static bool has_usual_sampling(Span file) {
    for (size_t at = 2, size = span_size(file); at + 19 <= size && file.at[at] == 0xFF;) {
        const uint8_t *segment = file.at + at;
        if (segment[1] >= 0xC0 && segment[1] <= 0xC2)
            return segment[9] == 1 || (segment[11] >> 4 <= 2 && (segment[11] & 15) <= 2 && segment[14] == 0x11 && segment[17] == 0x11);
        at += segment[1] == 0xFF ? 1 : 2 + (size_t)(segment[2] << 8 | segment[3]);
    }
    return false;
}

static bool read_header(Decoder *decoder, Span file) {
    jpeg.mem_src(decoder, file.at, span_size(file));
    jpeg.read_header(decoder, true);
    return (decoder->stored_colours == GREY || decoder->stored_colours == YCBCR) && has_usual_sampling(file);
}

typedef struct {
    Span file;
    Picture *picture;
} Measuring;

static bool measure(Decoder *decoder, void *argument) {
    Measuring *job = argument;
    if (!read_header(decoder, job->file)) return false;
    *job->picture = (Picture){.height = decoder->height, .width = decoder->width, .channels = (size_t)decoder->components};
    return true;
}

bool libjpeg_measure(Span file, Picture *picture) {
    return with_decoder(jpeg.interface, measure, &(Measuring){file, picture});
}

static bool decode(Decoder *decoder, void *argument) {
    Region *region = argument;
    if (!read_header(decoder, region->file)) return false;
    decoder->wanted_colours = region->channels == 1 ? GREY : RGB;
    decoder->scale_numerator = 1;
    decoder->scale_denominator = (unsigned)region->reduction;
    decoder->smooths_colours = region->smooths_colours;
    jpeg.start_decompress(decoder);
    if (region->bottom > decoder->output_height || region->right > decoder->output_width ||
        (size_t)decoder->output_components != region->channels)
        return false;

    size_t right = region->right + MARGIN < decoder->output_width ? region->right + MARGIN : decoder->output_width;
    unsigned left = region->left > MARGIN ? (unsigned)region->left - MARGIN : 0, width = (unsigned)right - left;
    jpeg.crop_scanline(decoder, &left, &width);
    if (left > region->left || left + width < region->right || width != decoder->output_width) return false;
    region->left = left;
    region->right = left + width;

    size_t row_size = width * region->channels, height = region->bottom - region->top;
    if (!(region->values = malloc(height * row_size))) return false;
    if (region->top && jpeg.skip_scanlines(decoder, (unsigned)region->top) != region->top) return false;
    for (size_t row = 0, count; row < height; row += count) {
        bool has_two = row + 1 < height; /* With room for one row, libjpeg would copy every other. */
        uint8_t *rows[] = {region->values + row * row_size, region->values + (row + has_two) * row_size};
        if (!(count = jpeg.read_scanlines(decoder, rows, 1 + has_two))) return false;
    }
    return true;
}

bool libjpeg_decode(Region *region) { return with_decoder(jpeg.interface, decode, region); }
