/* The kernel's routines. They know nothing of Python, so they all run without the GIL.
 * module.c binds them, and reference.py is the readable statement of what each one does. */
#ifndef SHARDMILL_KERNEL_H
#define SHARDMILL_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the kernel needs a little-endian processor"
#endif

/* Compiles a function twice. The loader picks one. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__)
#define ALSO_FOR_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define ALSO_FOR_AVX2
#endif

enum { PREFETCH_DISTANCE = 16 };

typedef struct {
    const uint8_t *at, *end;
} Span;

static inline size_t span_size(Span span) { return (size_t)(span.end - span.at); }

static inline uint32_t load32(const uint8_t *at) {
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

static inline uint64_t load64(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* The field numbers of tensorflow.Feature's lists. */
typedef enum { NO_KIND, BYTES, FLOAT, INT64 } Kind;

/* crc32c.c */

void crc32c_init(void);
uint32_t crc32c_portable(const uint8_t *data, size_t size);
extern uint32_t (*crc32c)(const uint8_t *data, size_t size);

/* frame.c: a frame is a length, its checksum, the payload and its checksum. */

enum { FRAME_HEADER = 12, FRAME_OVERHEAD = 16 };

void frame_seal(uint8_t *frame, size_t payload_size);
bool frame_is_intact(Span frame);
/* Writes the offset of each whole frame at the start of `data`, and of the last one's end.
 * Returns their number. `*damaged` tells a bad length from the mere end of the data. */
size_t frame_scan(Span data, int64_t *offsets, bool *damaged);

/* One feature of many rows. module.c has checked every offset in it. */
typedef struct {
    Span name;
    Kind kind;
    const uint8_t *values;
    const int64_t *value_offsets; /* BYTES only: where each value starts */
    const int64_t *row_splits;    /* each row's first value, or NULL for one value a row */
    const uint8_t *present;       /* NULL if every row has the feature */
    const uint8_t *values_end;
} Column;

typedef struct {
    int64_t first, last;
} Range;

static inline bool column_has(const Column *column, size_t row) {
    return !column->present || column->present[row];
}

static inline Range column_row(const Column *column, size_t row) {
    if (column->row_splits) return (Range){column->row_splits[row], column->row_splits[row + 1]};
    return (Range){(int64_t)row, (int64_t)row + 1};
}

static inline Span column_bytes(const Column *column, int64_t value) {
    const int64_t *offsets = column->value_offsets + value;
    return (Span){column->values + offsets[0], column->values + offsets[1]};
}

/* pack.c */

enum { PACKED_HEADER = 4, SLACK = 64 };

/* The most bytes that some rows can take when they are packed, with SLACK. */
size_t pack_bound(const Column *columns, size_t count, size_t rows);

/* Also writes the offset of each row, and of the last one's end. Returns false if a record would be over 2 GiB. */
bool pack_rows(const Column *columns, size_t count, size_t rows, uint8_t *out, int64_t *offsets);

/* A feature's name, and the start of its entry in an Example, if that is short. */
typedef struct {
    Span name;
    uint8_t start[32];
} Key;

void prepare_key(Key *key, Span name);

/* The size of the frame that a packed row says it becomes. */
size_t expanded_size(Span packed);

/* Writes that frame, and leaves in `packed` whatever follows the row. Returns false if the row is not as it says.
 * `limit` is where the memory around the row ends. */
bool expand_row(Span *packed, const uint8_t *limit, const Key *keys, size_t count, Span frame);

/* hash.c */

void hash_column(const Column *column, size_t rows, uint64_t *hashes);
uint64_t hash_bytes(Span data);

/* index.c */

/* A hash table of some values. Its size is a power of two. Nothing in it is trusted: each use is checked. */
typedef struct {
    uint64_t *slots;
    size_t size;
    Span data;
    const int64_t *starts, *ends;
    size_t count;
} Index;

/* Gives each of some values the number of the one in the table that equals it, or -1. With `adding`, they are the
 * table's own, and each is added unless an equal one is there. Their spans must have been checked. */
void index_find(const Index *index, const uint8_t *data, const int64_t *starts, const int64_t *ends, size_t count,
                bool adding, int64_t *numbers);

/* integers.c */

/* Returns how many there are, or -1 if the text is anything but plain integers of up to 18 digits.
 * `values` needs room for half the text's size, rounded up. */
int64_t read_integers(Span text, int64_t *values);

/* Reads a number such as `-12` or `2.50`, as an int64 or else as a double, if it is one of those exactly or is certain
 * to be rounded rightly. It returns false for any other text. */
bool read_number(Span text, const uint8_t *limit, bool as_double, int64_t *value);

/* cells.c */

/* Finds where in the text each of a row's cells starts, and then where one more would. Returns false unless the row
 * has `width` cells. The text must be under 2 GB. */
bool find_cells(Span text, Span row, uint8_t delimiter, size_t width, int32_t *starts);
/* Adds some rows' cells to a column, whose `room` must hold them after `offsets[0]`. Their `starts` are `stride` apart. */
void copy_cells(Span text, const int32_t *starts, size_t stride, size_t rows, int32_t *offsets, Span room);

/* sort.c */

typedef struct {
    uint64_t key;
    int64_t index;
} Keyed;

/* Equal keys keep their order. `spare` needs room for as many items. */
void sort_keyed(Keyed *items, Keyed *spare, size_t count);

/* json.c */

/* A wanted member, and its values in the rows so far. */
typedef struct {
    Span name;
    int64_t *values, *row_splits;
    size_t capacity, rows;
    bool is_list;
} Member;

/* Returns false unless the row is a plain object that has each member once, as the earlier rows had it. */
bool read_json_row(Span text, size_t row, Member *members, size_t count);

/* files.c */

/* Returns false unless the file has exactly that size. `path` ends with a zero, and `out` has a byte to spare. */
bool read_file(Span path, size_t size, uint8_t *out);

/* jpeg.c */

enum { JPEG_SLACK = 512 }; /* More than the codes of one block can take. */

typedef struct {
    size_t height, width, channels;
    bool has_metadata;
    bool has_bad_code; /* One that no encoder writes, and that libjpeg may pass over in silence. */
} Picture;

/* Returns false unless the file is flawless. `scratch` has room for it, and JPEG_SLACK bytes more. */
bool read_jpeg(Span file, uint8_t *scratch, Picture *picture);

/* resize.c */

enum { WEIGHT_BITS = 14, MOST_CHANNELS = 4 };

typedef struct {
    const uint8_t *values;
    size_t width, channels;
} Pixels;

/* For each of `count` new pixels along an axis: the first of `size` old ones, and their weights. */
typedef struct {
    const int64_t *starts, *weights;
    size_t count, size;
} Taps;

/* The taps must lie within the pixels. False means no memory. */
bool resize(Pixels pixels, Taps down, Taps along, uint8_t *out);

/* Runs a call with `name` as a constant where its value is a usual number of taps, so that its loop is unrolled. */
#define WITH_CONSTANT(name, value, call)             \
    switch (value) {                                 \
    case 1: { enum { name = 1 }; call; } break;      \
    case 2: { enum { name = 2 }; call; } break;      \
    case 3: { enum { name = 3 }; call; } break;      \
    case 4: { enum { name = 4 }; call; } break;      \
    case 5: { enum { name = 5 }; call; } break;      \
    case 6: { enum { name = 6 }; call; } break;      \
    default: { size_t name = (value); call; } break; \
    }

/* resize_avx2.c */

enum { AVX2_LEAST_WIDTH = 11 }; /* So that a row fills a vector. */
bool resize_avx2(Pixels pixels, Taps down, Taps along, uint8_t *out);

/* libjpeg.c: each of these returns false unless the file is a grey or YCbCr JPEG, and libjpeg has no complaint. */

/* Finds libjpeg-turbo among the libraries of one that is loaded. Until it has, every file is declined. */
bool libjpeg_open(const char *path);
bool libjpeg_measure(Span file, Picture *picture);

typedef struct {
    Span file;
    size_t channels;  /* 1 or 3 */
    size_t reduction; /* how many times smaller the image is decoded */
    bool smooths_colours;
    size_t top, bottom, left, right; /* in the reduced image; not empty */
    uint8_t *values;
} Region;

/* It widens the region to what it has decoded. The caller frees `values`, even after a failure. */
bool libjpeg_decode(Region *region);

/* crop.c */

/* `length` pixels from `start` are resized to `scaled`, of which those from `offset` are kept. */
typedef struct {
    int64_t start, length, scaled, offset;
} Axis;

/* A row of the matrix that codec.crop_jpegs takes. Nothing in it is trusted. */
typedef struct {
    Axis down, along;
    int64_t is_flipped, reduction, smooths_colours;
} Cut;

/* `out` is of that height, width and number of channels, none of them 0. */
bool crop_jpeg(Span file, const Cut *cut, size_t height, size_t width, size_t channels, uint8_t *out);

/* permute.c */

/* Moves each position, below `size`, to its place in a permutation of its own window. */
void permute(uint64_t *positions, size_t count, uint64_t size, uint64_t window, uint64_t seed);

/* varints.c */

enum { MANY_VARINT_BYTES = 128 }; /* Fewer are read as quickly one by one. */

/* Reads varints from the start of `packed`, and stops near its end or near one of over four bytes.
 * Returns their number. `values` needs room for one to each byte. */
size_t read_short_varints(Span *packed, uint64_t *values);

/* parse.c */

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} Vector;

/* A parsed bytes value. A short one is copied while its record is in the cache. */
typedef struct {
    uint64_t low;  /* its first bytes, or the address of a long one */
    uint64_t high; /* the rest, zeros, and its size in the top byte; or LONG_TEXT and its size */
} Text;

enum { LONGEST_SHORT_TEXT = 15 };
static const uint64_t LONG_TEXT = (uint64_t)1 << 63;

/* A wanted feature, and what has been parsed for it so far. */
typedef struct {
    Span name;
    Kind kind;
    uint64_t name_start, name_mask; /* its first seven bytes, and which of them it has */
    Span found;    /* its value in the current record; `at` is NULL if there is none */
    Vector values; /* int64_t, float or Text */
    /* The values in each Feature, or -1 where it is absent. Mostly they are all the same, so the
     * first `repeats` are `usual`, and only those from the first other one on are listed. */
    int64_t usual;
    size_t repeats;
    Vector counts; /* int64_t */
    Vector steps;  /* int64_t: the Features in each FeatureList, or -1 where it is absent */
    struct Sharing *sharing; /* see results.c */
    bool joins;              /* its bytes values are wanted end to end, and not as an object each */
    Vector offsets;          /* int64_t: the bounds of those values, once they are joined */
} Sink;

typedef enum { PARSED, MALFORMED, WRONG_KIND, NO_MEMORY } Outcome;

typedef struct {
    Sink *sinks; /* in the byte order of their names */
    size_t count;
    bool sequences; /* read a SequenceExample's feature_lists, not its context */
    size_t failed_sink; /* after WRONG_KIND */
    Kind found_kind;
} Parser;

/* Call it first. It makes room for one value in each of that many records. */
Outcome parse_reserve(Parser *parser, size_t records);
/* Makes room for the values of all the records, going by the first few, so that few are moved as they grow. */
enum { SAMPLE_RECORDS = 256 };
void parse_extrapolate(Parser *parser, size_t parsed, size_t records);
Outcome parse_record(Parser *parser, Span record);
/* Counts the values in an Example's int64 list, without decoding or checking them. */
Outcome count_integers(Span record, Span name, int64_t *count);

#endif
