/* Hands a Vector's memory to Python, which saves copying it. The object is a writable buffer, and no more. */
#include "arguments.h"

#include <stdlib.h>

typedef struct {
    PyObject_HEAD
    Vector vector;
} Memory;

static PyTypeObject *memory_type;

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    Vector vector = ((Memory *)self)->vector;
    return PyBuffer_FillInfo(view, self, vector.data, (Py_ssize_t)vector.size, false, flags);
}

static void deallocate(PyObject *self) {
    free(((Memory *)self)->vector.data);
    PyObject_Free(self);
    Py_DECREF(memory_type);
}

bool memory_init(void) {
    static PyType_Slot slots[] = {{Py_bf_getbuffer, get_buffer}, {Py_tp_dealloc, deallocate}, {0, NULL}};
    static PyType_Spec spec = {"shardmill.codec._kernel.Memory", sizeof(Memory), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return (memory_type = (PyTypeObject *)PyType_FromSpec(&spec));
}

PyObject *memory_take(Vector *vector) {
    Memory *memory = PyObject_New(Memory, memory_type);
    if (!memory) return NULL;
    uint8_t *trimmed = realloc(vector->data, vector->size + 1);
    memory->vector = (Vector){trimmed ? trimmed : vector->data, vector->size, vector->size};
    *vector = (Vector){0};
    return (PyObject *)memory;
}
