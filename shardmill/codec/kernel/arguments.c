#include "arguments.h"

struct Held {
    struct Held *next;
    Py_buffer view; /* `obj` is NULL for plain memory */
    max_align_t memory[];
};

void scope_close(Scope *scope) {
    while (*scope) {
        struct Held *held = *scope;
        *scope = held->next;
        if (held->view.obj) PyBuffer_Release(&held->view);
        PyMem_Free(held);
    }
}

void *scope_allocate(Scope *scope, size_t count, size_t size) {
    bool fits = !size || count < (size_t)PY_SSIZE_T_MAX / size;
    struct Held *held = fits ? PyMem_Calloc(1, sizeof *held + count * size) : NULL;
    if (!held) return PyErr_NoMemory();
    held->next = *scope;
    *scope = held;
    return held->memory;
}

bool require(bool condition, const char *message) {
    if (!condition) PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

bool borrow_bytes(Scope *scope, PyObject *object, int flags, Span *bytes) {
    static const int64_t nothing;
    if (!scope_allocate(scope, 0, 0)) return false;
    Py_buffer *view = &(*scope)->view;
    if (PyObject_GetBuffer(object, view, flags) < 0) return false;
    bytes->at = view->len ? view->buf : (const void *)&nothing;
    bytes->end = bytes->at + view->len;
    return true;
}

bool borrow_integers(Scope *scope, PyObject *object, int flags, Integers *integers) {
    Span bytes;
    if (!borrow_bytes(scope, object, flags, &bytes)) return false;
    *integers = (Integers){(int64_t *)bytes.at, span_size(bytes) / 8};
    return require((uintptr_t)bytes.at % 8 == 0 && span_size(bytes) % 8 == 0, "expected aligned 64-bit integers");
}

bool borrow_spans(Scope *scope, PyObject *tuple, Spans *spans) {
    PyObject *data, *starts, *ends;
    if (!PyArg_ParseTuple(tuple, "OOO", &data, &starts, &ends) ||
        !borrow_bytes(scope, data, PyBUF_SIMPLE, &spans->data) ||
        !borrow_integers(scope, starts, PyBUF_SIMPLE, &spans->starts) ||
        !borrow_integers(scope, ends, PyBUF_SIMPLE, &spans->ends) ||
        !require(spans->starts.count == spans->ends.count, "expected as many starts as ends"))
        return false;
    bool inside = true;
    for (size_t i = 0; i < spans->starts.count; i++) {
        uint64_t start = (uint64_t)spans->starts.items[i], end = (uint64_t)spans->ends.items[i];
        inside &= (start <= end) & (end <= span_size(spans->data));
    }
    return require(inside, "a span lies outside its data");
}

/* Offsets that never fall, from 0 or more to `limit` or less. Sets `*count` to the ranges between them. */
static const int64_t *borrow_offsets(Scope *scope, PyObject *object, size_t limit, size_t *count) {
    Integers offsets;
    if (!borrow_integers(scope, object, PyBUF_SIMPLE, &offsets)) return NULL;
    bool valid = offsets.count && offsets.items[0] >= 0 && (uint64_t)offsets.items[offsets.count - 1] <= limit;
    for (size_t i = 1; i < offsets.count; i++) valid &= offsets.items[i - 1] <= offsets.items[i];
    *count = offsets.count - 1;
    return require(valid, "offsets must rise, within their values") ? offsets.items : NULL;
}

static bool borrow_column(Scope *scope, PyObject *tuple, size_t rows, Column *column) {
    PyObject *name, *values, *value_offsets, *row_splits, *present;
    int kind;
    Span bytes;
    if (!PyArg_ParseTuple(tuple, "OiOOOO", &name, &kind, &values, &value_offsets, &row_splits, &present) ||
        !require(kind >= BYTES && kind <= INT64, "unknown kind") ||
        !borrow_bytes(scope, name, PyBUF_SIMPLE, &column->name) ||
        !borrow_bytes(scope, values, PyBUF_SIMPLE, &bytes))
        return false;
    column->kind = (Kind)kind;
    column->values_end = bytes.end;
    column->values = bytes.at;
    size_t count = span_size(bytes) / (kind == INT64 ? 8 : 4);
    if (kind == BYTES && !(column->value_offsets = borrow_offsets(scope, value_offsets, span_size(bytes), &count)))
        return false;
    if (row_splits != Py_None && !(column->row_splits = borrow_offsets(scope, row_splits, count, &count)))
        return false;
    if (present != Py_None) {
        if (!borrow_bytes(scope, present, PyBUF_SIMPLE, &bytes) ||
            !require(span_size(bytes) == rows, "expected a presence flag for each row"))
            return false;
        column->present = bytes.at;
    }
    return require(count == rows, "a column has the wrong number of rows");
}

Column *borrow_columns(Scope *scope, PyObject *tuple, size_t rows) {
    Py_ssize_t count = PyTuple_Size(tuple);
    Column *columns = scope_allocate(scope, (size_t)count, sizeof *columns);
    for (Py_ssize_t i = 0; columns && i < count; i++)
        if (!borrow_column(scope, PyTuple_GetItem(tuple, i), rows, columns + i)) return NULL;
    return columns;
}
