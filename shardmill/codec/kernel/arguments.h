/* Python buffers as checked C arrays. A function that returns false or NULL has set an exception. */
#ifndef SHARDMILL_ARGUMENTS_H
#define SHARDMILL_ARGUMENTS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernel.h"

/* Everything that one call has borrowed or allocated. */
typedef struct Held *Scope;

void scope_close(Scope *scope);
#define SCOPE(name) __attribute__((cleanup(scope_close))) Scope name = NULL

/* Zeroed memory that lasts as long as the scope. */
void *scope_allocate(Scope *scope, size_t count, size_t size);

typedef struct {
    int64_t *items;
    size_t count;
} Integers;

/* Byte ranges of one buffer, all within it. */
typedef struct {
    Span data;
    Integers starts, ends;
} Spans;

static inline Span spans_get(const Spans *spans, size_t i) {
    return (Span){spans->data.at + spans->starts.items[i], spans->data.at + spans->ends.items[i]};
}

bool require(bool condition, const char *message);
bool borrow_bytes(Scope *scope, PyObject *object, int flags, Span *bytes);
bool borrow_integers(Scope *scope, PyObject *object, int flags, Integers *integers);
/* From a tuple (data, starts, ends). */
bool borrow_spans(Scope *scope, PyObject *tuple, Spans *spans);
/* From a tuple of codec.Column, each of `rows` rows. */
Column *borrow_columns(Scope *scope, PyObject *tuple, size_t rows);

/* memory.c */

bool memory_init(void);
/* It leaves the vector empty. */
PyObject *memory_take(Vector *vector);

/* results.c */

/* Call it for each sink first, without the GIL. It sets no exception: false means no memory. */
bool prepare_results(Sink *sink);
/* A list of (values, counts, steps). `allocate(n)` gives a NumPy array of n objects. */
PyObject *results_of(const Parser *parser, PyObject *allocate);

#endif
