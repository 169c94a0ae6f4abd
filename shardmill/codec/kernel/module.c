/* The Python module shardmill.codec._kernel. _kernel.pyi gives its signatures. */
#include "arguments.h"

#include <stdlib.h>

#define FUNCTION(name) static PyObject *py_##name(PyObject *Py_UNUSED(module), PyObject *args)

FUNCTION(pack) {
    SCOPE(scope);
    PyObject *column_tuple, *offsets_object, *allocate;
    Integers offsets;
    if (!PyArg_ParseTuple(args, "O!OO", &PyTuple_Type, &column_tuple, &offsets_object, &allocate) ||
        !borrow_integers(&scope, offsets_object, PyBUF_WRITABLE, &offsets) ||
        !require(offsets.count > 0, "expected one more offset than rows"))
        return NULL;
    size_t rows = offsets.count - 1, count = (size_t)PyTuple_Size(column_tuple);
    Column *columns = borrow_columns(&scope, column_tuple, rows);
    if (!columns) return NULL;
    size_t bound = pack_bound(columns, count, rows);
    PyObject *result = PyObject_CallFunction(allocate, "n", (Py_ssize_t)bound);
    Span out;
    bool done = result && borrow_bytes(&scope, result, PyBUF_WRITABLE, &out) && require(span_size(out) >= bound, "expected room");
    if (done) {
        Py_BEGIN_ALLOW_THREADS
        done = pack_rows(columns, count, rows, (uint8_t *)out.at, offsets.items);
        Py_END_ALLOW_THREADS
        require(done, "a record would be over 2 GiB");
    }
    if (!done) Py_CLEAR(result);
    return result;
}

FUNCTION(expand) {
    SCOPE(scope);
    PyObject *row_tuple, *name_tuple, *offsets_object, *ends_object;
    Spans rows, names;
    Integers offsets, ends;
    if (!PyArg_ParseTuple(args, "O!O!OO", &PyTuple_Type, &row_tuple, &PyTuple_Type, &name_tuple, &offsets_object, &ends_object) ||
        !borrow_spans(&scope, row_tuple, &rows) || !borrow_spans(&scope, name_tuple, &names) ||
        !borrow_integers(&scope, offsets_object, PyBUF_WRITABLE, &offsets) ||
        !borrow_integers(&scope, ends_object, PyBUF_WRITABLE, &ends) ||
        !require(ends.count == rows.starts.count && offsets.count == ends.count + 1, "expected one more offset than rows"))
        return NULL;
    size_t count = names.starts.count, most = FRAME_OVERHEAD + 16 + span_size(names.data) + 64 * count, total = 0;
    Key *keys = scope_allocate(&scope, count, sizeof *keys);
    if (!keys) return NULL;
    bool fits = true;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < count; i++) prepare_key(keys + i, spans_get(&names, i));
    offsets.items[0] = 0;
    for (size_t i = 0; i < ends.count; i++) {
        if (i + PREFETCH_DISTANCE < ends.count) __builtin_prefetch(spans_get(&rows, i + PREFETCH_DISTANCE).at);
        size_t size = expanded_size(spans_get(&rows, i));
        fits &= size <= most + span_size(spans_get(&rows, i));
        offsets.items[i + 1] = (int64_t)(total += size);
    }
    Py_END_ALLOW_THREADS
    if (!require(fits, "these are not packed rows")) return NULL;
    PyObject *result = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(total + SLACK));
    if (!result) return NULL;
    const uint8_t *out = (uint8_t *)PyBytes_AsString(result);
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; fits && i < ends.count; i++) {
        Span ahead = spans_get(&rows, i + 4 < ends.count ? i + 4 : i), row = spans_get(&rows, i);
        for (size_t line = 0; line < span_size(ahead) + 63 && line < 1024; line += 64) __builtin_prefetch((void *)((uintptr_t)ahead.at + line));
        fits = expand_row(&row, rows.data.end, keys, count, (Span){out + offsets.items[i], out + offsets.items[i + 1]});
        ends.items[i] = row.at - rows.data.at;
    }
    Py_END_ALLOW_THREADS
    if (!require(fits, "these are not packed rows")) Py_CLEAR(result);
    return result;
}

FUNCTION(read_numbers) {
    SCOPE(scope);
    PyObject *tuple, *values_object, *flags_object;
    Spans cells;
    Integers values;
    Span are_read;
    int as_doubles;
    if (!PyArg_ParseTuple(args, "O!pOO", &PyTuple_Type, &tuple, &as_doubles, &values_object, &flags_object) ||
        !borrow_spans(&scope, tuple, &cells) || !borrow_integers(&scope, values_object, PyBUF_WRITABLE, &values) ||
        !borrow_bytes(&scope, flags_object, PyBUF_WRITABLE, &are_read) ||
        !require(values.count == cells.starts.count && span_size(are_read) == values.count, "expected a value for each cell"))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < values.count; i++)
        ((uint8_t *)are_read.at)[i] = read_number(spans_get(&cells, i), cells.data.end, as_doubles, values.items + i);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(hash_rows) {
    SCOPE(scope);
    PyObject *column_tuple, *hashes_object;
    Integers hashes;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &column_tuple, &hashes_object) ||
        !borrow_integers(&scope, hashes_object, PyBUF_WRITABLE, &hashes))
        return NULL;
    Column *columns = borrow_columns(&scope, column_tuple, hashes.count);
    if (!columns) return NULL;
    Py_ssize_t count = PyTuple_Size(column_tuple);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++) hash_column(columns + i, hashes.count, (uint64_t *)hashes.items);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static inline PyObject *join_spans(const void *source, size_t count, Span (*get)(const void *, size_t)) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        if ((total += span_size(get(source, i))) > PY_SSIZE_T_MAX) return PyErr_NoMemory();
    PyObject *result = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)total);
    if (!result) return NULL;
    char *out = PyBytes_AsString(result);
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < count; i++) {
        if (i + PREFETCH_DISTANCE < count) {
            Span ahead = get(source, i + PREFETCH_DISTANCE);
            for (size_t line = 0; line < span_size(ahead) && line < 1024; line += 64) __builtin_prefetch(ahead.at + line);
            __builtin_prefetch(ahead.end);
        }
        Span span = get(source, i);
        memcpy(out, span.at, span_size(span));
        out += span_size(span);
    }
    Py_END_ALLOW_THREADS
    return result;
}

static inline Span from_spans(const void *spans, size_t i) { return spans_get(spans, i); }

static inline Span from_array(const void *array, size_t i) { return ((const Span *)array)[i]; }

FUNCTION(join) {
    SCOPE(scope);
    PyObject *tuple;
    Spans spans;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &tuple) || !borrow_spans(&scope, tuple, &spans)) return NULL;
    return join_spans(&spans, spans.starts.count, from_spans);
}

typedef struct {
    Span data;
    Integers index;
} Shard;

/* The last of some rising numbers that is not above `number`, or else the first. It has no branch to mispredict. */
static inline size_t last_not_above(Integers rising, int64_t number) {
    size_t low = 0;
    for (size_t left = rising.count; left > 1; left -= left / 2) low += left / 2 * (rising.items[low + left / 2] <= number);
    return low;
}

enum { GROUP = 256 };

/* Looks up to GROUP frames up in their indexes. Each entry is a wait for memory, and the processor overlaps only
 * those that are a few instructions apart. So it reads them in a loop that does nothing else. */
static bool find_frames(const Shard *shards, Integers firsts, const int64_t *numbers, size_t count, Span *frames) {
    const int64_t *entries[GROUP];
    uint64_t bounds[GROUP][2];
    for (size_t i = 0; i < count; i++) {
        size_t which = last_not_above(firsts, numbers[i]);
        uint64_t row = (uint64_t)numbers[i] - (uint64_t)firsts.items[which];
        if (row >= INT64_MAX || row + 1 >= shards[which].index.count) return false;
        entries[i] = shards[which].index.items + row;
        frames[i] = shards[which].data;
    }
    for (size_t i = 0; i < count; i++) memcpy(bounds[i], entries[i], sizeof bounds[i]);
    for (size_t i = 0; i < count; i++) {
        uint64_t start = bounds[i][0], end = bounds[i][1];
        if (start > end || end > span_size(frames[i])) start = end = 0;
        frames[i] = (Span){frames[i].at + start, frames[i].at + end};
    }
    return true;
}

FUNCTION(gather) {
    SCOPE(scope);
    PyObject *shard_tuple, *firsts_object, *numbers_object, *offsets_object;
    Integers firsts, numbers, offsets;
    if (!PyArg_ParseTuple(args, "O!OOO", &PyTuple_Type, &shard_tuple, &firsts_object, &numbers_object, &offsets_object) ||
        !borrow_integers(&scope, firsts_object, PyBUF_SIMPLE, &firsts) ||
        !borrow_integers(&scope, numbers_object, PyBUF_SIMPLE, &numbers) ||
        !borrow_integers(&scope, offsets_object, PyBUF_WRITABLE, &offsets) ||
        !require(firsts.count == (size_t)PyTuple_Size(shard_tuple) && (firsts.count || !numbers.count), "expected a first number for each shard") ||
        !require(offsets.count == numbers.count + 1, "expected one more offset than numbers"))
        return NULL;
    Shard *shards = scope_allocate(&scope, firsts.count, sizeof *shards);
    Span *frames = shards ? scope_allocate(&scope, numbers.count, sizeof *frames) : NULL;
    if (!frames) return NULL;
    for (size_t i = 0; i < firsts.count; i++) {
        PyObject *data, *index;
        if (!PyArg_ParseTuple(PyTuple_GetItem(shard_tuple, (Py_ssize_t)i), "OO", &data, &index) ||
            !borrow_bytes(&scope, data, PyBUF_SIMPLE, &shards[i].data) ||
            !borrow_integers(&scope, index, PyBUF_SIMPLE, &shards[i].index))
            return NULL;
    }

    bool found = true;
    Py_BEGIN_ALLOW_THREADS
    offsets.items[0] = 0;
    for (size_t first = 0; found && first < numbers.count; first += GROUP) {
        size_t count = numbers.count - first < GROUP ? numbers.count - first : GROUP;
        found = find_frames(shards, firsts, numbers.items + first, count, frames + first);
    }
    for (size_t i = 0; i < numbers.count; i++) offsets.items[i + 1] = offsets.items[i] + (int64_t)span_size(frames[i]);
    Py_END_ALLOW_THREADS
    return require(found, "no such record") ? join_spans(frames, numbers.count, from_array) : NULL;
}

FUNCTION(pad) {
    SCOPE(scope);
    PyObject *tuple, *blank_object, *out_object;
    Spans rows;
    Span blank, out;
    if (!PyArg_ParseTuple(args, "O!OO", &PyTuple_Type, &tuple, &blank_object, &out_object) ||
        !borrow_spans(&scope, tuple, &rows) || !borrow_bytes(&scope, blank_object, PyBUF_SIMPLE, &blank) ||
        !borrow_bytes(&scope, out_object, PyBUF_WRITABLE, &out))
        return NULL;
    size_t width = span_size(blank), count = rows.starts.count;
    bool fits = !width || span_size(out) / width == count;
    for (size_t i = 0; i < count; i++) fits &= span_size(spans_get(&rows, i)) <= width;
    if (!require(fits, "expected room for each row")) return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < count; i++) {
        Span row = spans_get(&rows, i);
        uint8_t *padded = (uint8_t *)out.at + i * width;
        memcpy(padded, row.at, span_size(row));
        memcpy(padded + span_size(row), blank.at + span_size(row), width - span_size(row));
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(permute) {
    SCOPE(scope);
    PyObject *positions_object;
    Integers positions;
    long long size, window;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "OLLK", &positions_object, &size, &window, &seed) ||
        !borrow_integers(&scope, positions_object, PyBUF_WRITABLE, &positions))
        return NULL;
    bool inside = window > 0;
    for (size_t i = 0; i < positions.count; i++) inside &= (positions.items[i] >= 0) & (positions.items[i] < size);
    if (!require(inside, "a position is out of range")) return NULL;
    Py_BEGIN_ALLOW_THREADS
    permute((uint64_t *)positions.items, positions.count, (uint64_t)size, (uint64_t)window, seed);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(scan) {
    SCOPE(scope);
    PyObject *data_object, *offsets_object;
    Span data;
    Integers offsets;
    if (!PyArg_ParseTuple(args, "OO", &data_object, &offsets_object) ||
        !borrow_bytes(&scope, data_object, PyBUF_SIMPLE, &data) ||
        !borrow_integers(&scope, offsets_object, PyBUF_WRITABLE, &offsets) ||
        !require(offsets.count > span_size(data) / FRAME_OVERHEAD, "too little room for the offsets"))
        return NULL;
    size_t count;
    bool damaged;
    Py_BEGIN_ALLOW_THREADS
    count = frame_scan(data, offsets.items, &damaged);
    Py_END_ALLOW_THREADS
    return Py_BuildValue("nO", (Py_ssize_t)count, damaged ? Py_True : Py_False);
}

FUNCTION(check) {
    SCOPE(scope);
    PyObject *tuple, *intact_object;
    Spans frames;
    Span intact;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &tuple, &intact_object) ||
        !borrow_spans(&scope, tuple, &frames) || !borrow_bytes(&scope, intact_object, PyBUF_WRITABLE, &intact) ||
        !require(span_size(intact) == frames.starts.count, "expected a flag for each frame"))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < frames.starts.count; i++) ((uint8_t *)intact.at)[i] = frame_is_intact(spans_get(&frames, i));
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(count_integers) {
    SCOPE(scope);
    PyObject *tuple, *name_object, *counts_object;
    Spans records;
    Span name;
    Integers counts;
    if (!PyArg_ParseTuple(args, "O!OO", &PyTuple_Type, &tuple, &name_object, &counts_object) ||
        !borrow_spans(&scope, tuple, &records) || !borrow_bytes(&scope, name_object, PyBUF_SIMPLE, &name) ||
        !borrow_integers(&scope, counts_object, PyBUF_WRITABLE, &counts) ||
        !require(counts.count == records.starts.count, "expected a count for each record"))
        return NULL;
    size_t done = 0;
    Py_BEGIN_ALLOW_THREADS
    while (done < counts.count && count_integers(spans_get(&records, done), name, counts.items + done) == PARSED) done++;
    Py_END_ALLOW_THREADS
    return PyLong_FromSize_t(done);
}

FUNCTION(read_integers) {
    SCOPE(scope);
    PyObject *tuple, *values_object, *splits_object;
    Spans cells;
    Integers values, splits;
    if (!PyArg_ParseTuple(args, "O!OO", &PyTuple_Type, &tuple, &values_object, &splits_object) ||
        !borrow_spans(&scope, tuple, &cells) || !borrow_integers(&scope, values_object, PyBUF_WRITABLE, &values) ||
        !borrow_integers(&scope, splits_object, PyBUF_WRITABLE, &splits) ||
        !require(splits.count == cells.starts.count + 1, "expected one more split than cells"))
        return NULL;
    int64_t count = 0, total = splits.items[0] = 0;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; count >= 0 && i < cells.starts.count; i++) {
        Span cell = spans_get(&cells, i);
        bool has_room = (span_size(cell) + 1) / 2 <= values.count - (size_t)total;
        count = has_room ? read_integers(cell, values.items + total) : -1;
        splits.items[i + 1] = total += count;
    }
    Py_END_ALLOW_THREADS
    return PyBool_FromLong(count >= 0);
}

FUNCTION(key_order) {
    SCOPE(scope);
    PyObject *keys_object, *order_object;
    Integers keys, order;
    if (!PyArg_ParseTuple(args, "OO", &keys_object, &order_object) ||
        !borrow_integers(&scope, keys_object, PyBUF_SIMPLE, &keys) ||
        !borrow_integers(&scope, order_object, PyBUF_WRITABLE, &order) ||
        !require(order.count == keys.count, "expected a place for each key"))
        return NULL;
    Keyed *items = malloc((2 * keys.count + 1) * sizeof *items); /* The scope would zero it, with the GIL held. */
    if (!items) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < keys.count; i++) items[i] = (Keyed){(uint64_t)keys.items[i], (int64_t)i};
    sort_keyed(items, items + keys.count, keys.count);
    for (size_t i = 0; i < keys.count; i++) order.items[i] = items[i].index;
    free(items);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(split_cells) {
    enum { TILE_ROWS = 64 }; /* So few stay in the cache while each column takes its cells. */
    SCOPE(scope);
    PyObject *tuple, *wanted_object, *data_object, *bounds_object, *offsets_object;
    Spans rows;
    Span data, offset_bytes;
    Integers wanted, bounds;
    unsigned char delimiter;
    int width;
    if (!PyArg_ParseTuple(args, "O!biOOOO", &PyTuple_Type, &tuple, &delimiter, &width, &wanted_object, &data_object,
                          &bounds_object, &offsets_object) ||
        !borrow_spans(&scope, tuple, &rows) || !borrow_integers(&scope, wanted_object, PyBUF_SIMPLE, &wanted) ||
        !borrow_bytes(&scope, data_object, PyBUF_WRITABLE, &data) ||
        !borrow_integers(&scope, bounds_object, PyBUF_WRITABLE, &bounds) ||
        !borrow_bytes(&scope, offsets_object, PyBUF_WRITABLE, &offset_bytes))
        return NULL;
    size_t count = rows.starts.count, stride = (size_t)width + 1;
    bool fits = width > 0 && bounds.count == wanted.count + 1 && span_size(offset_bytes) == 4 * wanted.count * (count + 1);
    for (size_t i = 0; i < wanted.count; i++) fits &= wanted.items[i] >= 0 && wanted.items[i] < width;
    if (!require(fits, "expected a bound and offsets for each wanted column")) return NULL;
    if (span_size(rows.data) >= INT32_MAX) Py_RETURN_FALSE;
    int32_t *starts = malloc((count * stride + 1) * sizeof *starts), *offsets = (int32_t *)offset_bytes.at;
    if (!starts) return PyErr_NoMemory();

    bool done = true;
    Py_BEGIN_ALLOW_THREADS
    memset(bounds.items, 0, bounds.count * sizeof *bounds.items);
    for (size_t row = 0; done && row < count; row++) {
        int32_t *own = starts + row * stride;
        done = find_cells(rows.data, spans_get(&rows, row), delimiter, (size_t)width, own);
        for (size_t i = 0; done && i < wanted.count; i++) bounds.items[i + 1] += own[wanted.items[i] + 1] - own[wanted.items[i]] - 1;
    }
    for (size_t i = 0; i < wanted.count; i++) {
        bounds.items[i + 1] += bounds.items[i];
        offsets[i * (count + 1)] = 0;
    }
    done &= bounds.items[wanted.count] < INT32_MAX && (size_t)bounds.items[wanted.count] <= span_size(data);
    for (size_t row = 0; done && row < count; row += TILE_ROWS)
        for (size_t i = 0; i < wanted.count; i++)
            copy_cells(rows.data, starts + row * stride + wanted.items[i], stride, count - row < TILE_ROWS ? count - row : TILE_ROWS,
                       offsets + i * (count + 1) + row, (Span){data.at + bounds.items[i], data.at + bounds.items[i + 1]});
    free(starts);
    Py_END_ALLOW_THREADS
    return PyBool_FromLong(done);
}

FUNCTION(read_json) {
    SCOPE(scope);
    PyObject *tuple, *wanted;
    Spans rows;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &tuple, &PyTuple_Type, &wanted) || !borrow_spans(&scope, tuple, &rows))
        return NULL;
    size_t count = (size_t)PyTuple_Size(wanted), row = 0;
    Member *members = scope_allocate(&scope, count, sizeof *members);
    for (size_t i = 0; members && i < count; i++) {
        PyObject *name, *values_object, *splits_object;
        Integers values, splits;
        if (!PyArg_ParseTuple(PyTuple_GetItem(wanted, (Py_ssize_t)i), "OOO", &name, &values_object, &splits_object) ||
            !borrow_bytes(&scope, name, PyBUF_SIMPLE, &members[i].name) ||
            !borrow_integers(&scope, values_object, PyBUF_WRITABLE, &values) ||
            !borrow_integers(&scope, splits_object, PyBUF_WRITABLE, &splits) ||
            !require(splits.count == rows.starts.count + 1, "expected one more split than rows"))
            return NULL;
        members[i].values = values.items;
        members[i].capacity = values.count;
        (members[i].row_splits = splits.items)[0] = 0;
    }
    if (!members) return NULL;
    Py_BEGIN_ALLOW_THREADS
    while (row < rows.starts.count && read_json_row(spans_get(&rows, row), row, members, count)) row++;
    Py_END_ALLOW_THREADS
    if (row < rows.starts.count) Py_RETURN_NONE;
    PyObject *are_lists = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; are_lists && i < count; i++) PyList_SetItem(are_lists, (Py_ssize_t)i, PyBool_FromLong(members[i].is_list));
    return are_lists;
}

FUNCTION(read_jpeg) {
    SCOPE(scope);
    PyObject *object;
    Span file;
    if (!PyArg_ParseTuple(args, "O", &object) || !borrow_bytes(&scope, object, PyBUF_SIMPLE, &file)) return NULL;
    uint8_t *scratch = scope_allocate(&scope, span_size(file) + JPEG_SLACK, 1);
    if (!scratch) return NULL;
    Picture picture = {0};
    /* A tiny file takes less time than handing the GIL to another thread. */
    PyThreadState *released = span_size(file) > 4096 ? PyEval_SaveThread() : NULL;
    bool is_flawless = read_jpeg(file, scratch, &picture);
    if (released) PyEval_RestoreThread(released);
    if (picture.has_bad_code) Py_RETURN_FALSE;
    if (!is_flawless) Py_RETURN_NONE;
    return Py_BuildValue("iiiN", (int)picture.height, (int)picture.width, (int)picture.channels, PyBool_FromLong(picture.has_metadata));
}

FUNCTION(find) {
    SCOPE(scope);
    PyObject *data_object, *places_object;
    Span data;
    Integers places;
    Py_ssize_t start;
    unsigned char byte;
    if (!PyArg_ParseTuple(args, "ObnO", &data_object, &byte, &start, &places_object) ||
        !borrow_bytes(&scope, data_object, PyBUF_SIMPLE, &data) ||
        !borrow_integers(&scope, places_object, PyBUF_WRITABLE, &places) ||
        !require((size_t)start <= span_size(data), "the start lies outside the data"))
        return NULL;
    size_t count = 0;
    Py_BEGIN_ALLOW_THREADS
    for (const uint8_t *at = data.at + start; count < places.count && (at = memchr(at, byte, (size_t)(data.end - at))); at++)
        places.items[count++] = at - data.at;
    Py_END_ALLOW_THREADS
    return PyLong_FromSize_t(count);
}

static bool borrow_taps(Scope *scope, PyObject *tuple, size_t length, Taps *taps) {
    PyObject *starts_object, *weights_object;
    Integers starts, weights;
    if (!PyArg_ParseTuple(tuple, "OO", &starts_object, &weights_object) ||
        !borrow_integers(scope, starts_object, PyBUF_SIMPLE, &starts) ||
        !borrow_integers(scope, weights_object, PyBUF_SIMPLE, &weights))
        return false;
    *taps = (Taps){starts.items, weights.items, starts.count, starts.count ? weights.count / starts.count : 0};
    bool valid = taps->size <= length;
    for (size_t i = 0; valid && i < taps->count; i++) {
        uint64_t total = 0;
        for (size_t tap = 0; tap < taps->size; tap++) total += (uint32_t)weights.items[i * taps->size + tap];
        valid = (uint64_t)starts.items[i] <= length - taps->size && total == 1 << WEIGHT_BITS;
    }
    return require(valid, "taps must lie within the image, and add up to one");
}

FUNCTION(resize) {
    SCOPE(scope);
    PyObject *pixels_object, *down_tuple, *along_tuple, *out_object;
    Py_ssize_t width, channels;
    Span pixels, out;
    Taps down, along;
    if (!PyArg_ParseTuple(args, "OnnO!O!O", &pixels_object, &width, &channels, &PyTuple_Type, &down_tuple, &PyTuple_Type, &along_tuple, &out_object) ||
        !borrow_bytes(&scope, pixels_object, PyBUF_SIMPLE, &pixels) || !borrow_bytes(&scope, out_object, PyBUF_WRITABLE, &out) ||
        !require(channels > 0 && channels <= MOST_CHANNELS, "expected one to four channels") ||
        !require(width > 0 && (size_t)width <= span_size(pixels) / (size_t)channels, "expected at least one row of pixels") ||
        !borrow_taps(&scope, down_tuple, span_size(pixels) / (size_t)channels / (size_t)width, &down) ||
        !borrow_taps(&scope, along_tuple, (size_t)width, &along) ||
        !require(along.count && span_size(out) / (size_t)channels / along.count == down.count, "expected room for the new pixels"))
        return NULL;
    bool has_memory;
    Py_BEGIN_ALLOW_THREADS
    has_memory = resize((Pixels){pixels.at, (size_t)width, (size_t)channels}, down, along, (uint8_t *)out.at);
    Py_END_ALLOW_THREADS
    if (!has_memory) return PyErr_NoMemory();
    Py_RETURN_NONE;
}

FUNCTION(open_libjpeg) {
    const char *path;
    return PyArg_ParseTuple(args, "y", &path) ? PyBool_FromLong(libjpeg_open(path)) : NULL;
}

static Span *borrow_files(Scope *scope, PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    Span *files = scope_allocate(scope, (size_t)count, sizeof *files);
    for (Py_ssize_t i = 0; files && i < count; i++)
        if (!borrow_bytes(scope, PyTuple_GetItem(tuple, i), PyBUF_SIMPLE, files + i)) return NULL;
    return files;
}

FUNCTION(measure_jpegs) {
    SCOPE(scope);
    PyObject *tuple, *shapes_object;
    Span *files;
    Integers shapes;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &tuple, &shapes_object) || !(files = borrow_files(&scope, tuple)) ||
        !borrow_integers(&scope, shapes_object, PyBUF_WRITABLE, &shapes) ||
        !require(shapes.count == 3 * (size_t)PyTuple_Size(tuple), "expected a shape for each file"))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < shapes.count / 3; i++) {
        Picture picture = {0};
        libjpeg_measure(files[i], &picture);
        shapes.items[3 * i] = (int64_t)picture.height;
        shapes.items[3 * i + 1] = (int64_t)picture.width;
        shapes.items[3 * i + 2] = (int64_t)picture.channels;
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(read_files) {
    SCOPE(scope);
    PyObject *tuple, *sizes_object, *out_object;
    Span *paths, out;
    Integers sizes;
    if (!PyArg_ParseTuple(args, "O!OO", &PyTuple_Type, &tuple, &sizes_object, &out_object) ||
        !(paths = borrow_files(&scope, tuple)) || !borrow_integers(&scope, sizes_object, PyBUF_WRITABLE, &sizes) ||
        !borrow_bytes(&scope, out_object, PyBUF_WRITABLE, &out) ||
        !require(sizes.count == (size_t)PyTuple_Size(tuple), "expected a size for each file"))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < sizes.count; i++) {
        size_t size = (size_t)sizes.items[i];
        if (size < span_size(out) && read_file(paths[i], size, (uint8_t *)out.at))
            out.at += size;
        else
            sizes.items[i] = -1;
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(crop_jpegs) {
    SCOPE(scope);
    PyObject *tuple, *cuts_object, *out_object, *done_object;
    Py_ssize_t height, width, channels;
    Span *files, out, done;
    Integers cuts;
    if (!PyArg_ParseTuple(args, "O!O(nnn)OO", &PyTuple_Type, &tuple, &cuts_object, &height, &width, &channels, &out_object, &done_object) ||
        !(files = borrow_files(&scope, tuple)) || !borrow_integers(&scope, cuts_object, PyBUF_SIMPLE, &cuts) ||
        !borrow_bytes(&scope, out_object, PyBUF_WRITABLE, &out) || !borrow_bytes(&scope, done_object, PyBUF_WRITABLE, &done) ||
        !require(height > 0 && width > 0 && (channels == 1 || channels == 3), "expected a grey or RGB shape"))
        return NULL;
    size_t count = (size_t)PyTuple_Size(tuple), size = (size_t)height * (size_t)width * (size_t)channels;
    if (!require(cuts.count * 8 == count * sizeof(Cut) && span_size(done) == count, "expected a cut and a flag for each file") ||
        !require(span_size(out) / (size_t)height / (size_t)width / (size_t)channels == count, "expected room for the new pixels"))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < count; i++) {
        Cut cut;
        memcpy(&cut, cuts.items + i * sizeof cut / 8, sizeof cut);
        ((uint8_t *)done.at)[i] = crop_jpeg(files[i], &cut, (size_t)height, (size_t)width, (size_t)channels, (uint8_t *)out.at + i * size);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(parse) {
    SCOPE(scope);
    PyObject *tuple, *wanted, *allocate;
    int sequences;
    Spans records;
    if (!PyArg_ParseTuple(args, "O!O!pO", &PyTuple_Type, &tuple, &PyTuple_Type, &wanted, &sequences, &allocate) ||
        !borrow_spans(&scope, tuple, &records))
        return NULL;
    Parser parser = {.count = (size_t)PyTuple_Size(wanted), .sequences = sequences};
    if (!(parser.sinks = scope_allocate(&scope, parser.count, sizeof(Sink)))) return NULL;
    for (size_t i = 0; i < parser.count; i++) {
        PyObject *name;
        int kind, joins = false;
        if (!PyArg_ParseTuple(PyTuple_GetItem(wanted, (Py_ssize_t)i), "Oi|p", &name, &kind, &joins) ||
            !require(kind >= BYTES && kind <= INT64, "unknown kind") ||
            !borrow_bytes(&scope, name, PyBUF_SIMPLE, &parser.sinks[i].name))
            return NULL;
        parser.sinks[i].kind = (Kind)kind;
        parser.sinks[i].joins = joins && kind == BYTES;
    }

    Outcome outcome = parse_reserve(&parser, records.starts.count);
    size_t row = 0;
    Py_BEGIN_ALLOW_THREADS
    for (size_t count = records.starts.count; outcome == PARSED && row < count; row += outcome == PARSED) {
        if (row == SAMPLE_RECORDS) parse_extrapolate(&parser, row, count);
        outcome = parse_record(&parser, spans_get(&records, row));
    }
    for (size_t i = 0; outcome == PARSED && i < parser.count; i++)
        if (!prepare_results(parser.sinks + i)) outcome = NO_MEMORY;
    Py_END_ALLOW_THREADS

    PyObject *result;
    if (outcome == PARSED) result = results_of(&parser, allocate);
    else if (outcome == NO_MEMORY) result = PyErr_NoMemory();
    else result = Py_BuildValue("nni", (Py_ssize_t)row, (Py_ssize_t)parser.failed_sink, (int)parser.found_kind);
    for (size_t i = 0; i < parser.count; i++) {
        free(parser.sinks[i].values.data);
        free(parser.sinks[i].counts.data);
        free(parser.sinks[i].steps.data);
        free(parser.sinks[i].sharing);
        free(parser.sinks[i].offsets.data);
    }
    return result;
}

FUNCTION(index_values) {
    SCOPE(scope);
    PyObject *tuple, *slots_object, *firsts_object;
    Spans values;
    Integers slots, firsts;
    if (!PyArg_ParseTuple(args, "O!OO", &PyTuple_Type, &tuple, &slots_object, &firsts_object) ||
        !borrow_spans(&scope, tuple, &values) || !borrow_integers(&scope, slots_object, PyBUF_WRITABLE, &slots) ||
        !borrow_integers(&scope, firsts_object, PyBUF_WRITABLE, &firsts) ||
        !require(firsts.count == values.starts.count && slots.count > firsts.count, "expected room for each value"))
        return NULL;
    Index index = {(uint64_t *)slots.items, slots.count, values.data, values.starts.items, values.ends.items, firsts.count};
    Py_BEGIN_ALLOW_THREADS
    index_find(&index, values.data.at, index.starts, index.ends, index.count, true, firsts.items);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(find_values) {
    SCOPE(scope);
    PyObject *data_object, *starts_object, *ends_object, *slots_object, *tuple, *places_object;
    Span data;
    Spans sought;
    Integers starts, ends, slots, places;
    /* The table's spans are not checked here, which would take longer than finding a few values. */
    if (!PyArg_ParseTuple(args, "(OOO)OO!O", &data_object, &starts_object, &ends_object, &slots_object, &PyTuple_Type,
                          &tuple, &places_object) ||
        !borrow_bytes(&scope, data_object, PyBUF_SIMPLE, &data) ||
        !borrow_integers(&scope, starts_object, PyBUF_SIMPLE, &starts) ||
        !borrow_integers(&scope, ends_object, PyBUF_SIMPLE, &ends) ||
        !borrow_integers(&scope, slots_object, PyBUF_SIMPLE, &slots) || !borrow_spans(&scope, tuple, &sought) ||
        !borrow_integers(&scope, places_object, PyBUF_WRITABLE, &places) ||
        !require(starts.count == ends.count && places.count == sought.starts.count, "expected a place for each value"))
        return NULL;
    Index index = {(uint64_t *)slots.items, slots.count, data, starts.items, ends.items, starts.count};
    Py_BEGIN_ALLOW_THREADS
    index_find(&index, sought.data.at, sought.starts.items, sought.ends.items, places.count, false, places.items);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(crc32c) {
    SCOPE(scope);
    PyObject *object;
    Span data;
    if (!PyArg_ParseTuple(args, "O", &object) || !borrow_bytes(&scope, object, PyBUF_SIMPLE, &data)) return NULL;
    return Py_BuildValue("II", crc32c(data.at, span_size(data)), crc32c_portable(data.at, span_size(data)));
}

#define METHOD(name) {#name, py_##name, METH_VARARGS, NULL}

static PyMethodDef methods[] = {
    METHOD(check),     METHOD(crc32c), METHOD(pack),  METHOD(find),          METHOD(gather),
    METHOD(hash_rows), METHOD(join),   METHOD(parse),  METHOD(permute),       METHOD(read_integers),
    METHOD(read_jpeg), METHOD(resize), METHOD(scan),   METHOD(read_json),     METHOD(index_values),
    METHOD(read_files), METHOD(expand), METHOD(read_numbers),
    METHOD(open_libjpeg), METHOD(measure_jpegs), METHOD(crop_jpegs), METHOD(pad),
    METHOD(key_order), METHOD(split_cells),
    METHOD(find_values), METHOD(count_integers), {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = methods};

PyMODINIT_FUNC PyInit__kernel(void) {
    crc32c_init();
    return memory_init() ? PyModule_Create(&definition) : NULL;
}
