/* The package's compiled extension, which does the work of Model.run. The rest of the package calls libtenon through
 * ctypes, which costs about a microsecond for each call.
 *
 * It uses only Python's stable ABI and NumPy's array interface, so one build serves every version of both. It handles
 * the usual kinds of value itself, and leaves the rest, and the wording of their errors, to _tensors.py. */
#ifndef TN_PYTHON_NATIVE_H
#define TN_PYTHON_NATIVE_H

#include <pyconfig.h>
#ifndef Py_GIL_DISABLED           /* a free-threaded Python has no stable ABI */
#define Py_LIMITED_API 0x030A0000 /* NOLINT(bugprone-reserved-identifier) */
#endif
#include <Python.h>
#include <stdbool.h>

#include <tenon/device.h>
#include <tenon/runtime.h>

/* The extension is not linked to libtenon. It looks these up in the copy that the package has loaded. */
#define LIBRARY_FUNCTIONS(F)                                                                                           \
    F(dtype_name)                                                                                                      \
    F(device_tensor_free)                                                                                              \
    F(device_tensor_from_dlpack)                                                                                       \
    F(device_tensor_to_dlpack)                                                                                         \
    F(session_device_output)                                                                                           \
    F(session_keep_outputs_on_device)                                                                                  \
    F(session_set_stream)                                                                                              \
    F(model_input)                                                                                                     \
    F(model_output)                                                                                                    \
    F(session_set_seed)                                                                                                \
    F(session_set_input)                                                                                               \
    F(session_set_device_input)                                                                                        \
    F(session_bind_output)                                                                                             \
    F(session_bind_device_output)                                                                                      \
    F(session_run)                                                                                                     \
    F(session_output)                                                                                                  \
    F(session_take_output)

/* What `link` is given: NumPy's, and the functions of _errors.py and _tensors.py. */
#define PYTHON_OBJECTS(F)                                                                                              \
    F(ndarray)                                                                                                         \
    F(generic) F(asarray) F(empty) F(from_status) F(numpy_type) F(type_code) F(to_read) F(to_write) F(current_stream)

#define ATTRIBUTE_NAMES(F)                                                                                             \
    F(array_struct, "__array_struct__")                                                                                \
    F(dlpack, "__dlpack__")                                                                                            \
    F(dlpack_device, "__dlpack_device__")                                                                              \
    F(dtype, "dtype")                                                                                                  \
    F(astype, "astype")                                                                                                \
    F(copy, "copy")

typedef struct {
#define FUNCTION(name) __typeof__(tn_##name) *name;
#define OBJECT(name) PyObject *name;
#define NAME(name, text) PyObject *name;
    struct {
        LIBRARY_FUNCTIONS(FUNCTION)
    } library;
    struct {
        PYTHON_OBJECTS(OBJECT)
    } python;
    struct {
        ATTRIBUTE_NAMES(NAME)
    } names;
#undef FUNCTION
#undef OBJECT
#undef NAME
    PyObject *loan_type, *no_arguments, *dlpack_keywords;
} native_state;

/* It is filled in while the package is imported, and then never changes. */
extern native_state native;

#define CALL(function, ...) PyObject_CallFunctionObjArgs(function, __VA_ARGS__, NULL)

/* As in Python's own API, a function that fails sets an exception and returns NULL or false, and a PyObject that is
 * returned is a new reference. */

/* ---- module.c */

/* Raises the package's exception for a status. The format is that of PyUnicode_FromFormat. Returns NULL. */
PyObject *raise_status(tn_status status, const char *format, ...);
/* Raises the library's error, unless the status is TN_OK. */
bool succeeded(tn_status status, const tn_error *err);

/* ---- arrays.c */

enum { MAX_AXES = 64 }; /* NumPy's limit */

/* A NumPy array as a DLTensor, whose dtype is left unset. It is valid for as long as the array is. */
typedef struct {
    DLTensor tensor;
    int64_t shape[MAX_AXES];
    bool is_dense; /* contiguous, aligned and in native byte order */
    bool is_writable;
    char kind; /* NumPy's, such as 'f' */
    int item_bytes;
} array_view;

static inline int item_bytes(DLDataType dtype) { return (dtype.bits + 7) / 8; }

static inline int64_t count_items(const DLTensor *tensor) {
    uint64_t count = 1; /* unsigned, as the sizes before a 0 may be anything */
    for (int i = 0; i < tensor->ndim; i++) count *= (uint64_t)tensor->shape[i];
    return (int64_t)count;
}

extern PyType_Spec loan_spec;

bool view_array(PyObject *array, array_view *view);
/* An array over the tensor's memory, which holds a reference to `owner` until it and all of its views are gone. */
PyObject *borrow_tensor(const DLTensor *tensor, PyObject *dtype, PyObject *owner, bool is_writable);
/* The same, but it calls the tensor's deleter then. If this fails, it calls it at once. */
PyObject *adopt_tensor(DLManagedTensor *tensor, PyObject *dtype);
/* A new array with the values of a dense tensor. */
PyObject *copy_tensor(const DLTensor *tensor, PyObject *dtype);
/* A number or nested lists as an array of `dtype`, or None unless that is plainly right. */
PyObject *convert_numbers(PyObject *numbers, PyObject *dtype, DLDataType code);

/* ---- dlpack.c. `what` is a str that names the value in messages. */

typedef struct {
    PyObject *capsule; /* a new reference, which keeps the tensor alive */
    const DLTensor *tensor;
    bool is_writable;
} exported_tensor;

/* Returns the DLDeviceType that a value says it is on, or -1. */
long device_type_of(PyObject *value);
static inline bool is_cuda(long type) { return type == kDLCUDA || type == kDLCUDAManaged; }
/* Asks for a tensor of that type of device. `stream` is the one that will use a CUDA tensor. If it is NULL, the tensor
 * must be in the host's memory. */
bool export_tensor(PyObject *what, PyObject *value, long type, PyObject *stream, exported_tensor *exported);
/* Returns a capsule of a CUDA tensor, which keeps `owner` alive. */
PyObject *capsule_of(tn_device_tensor tensor, PyObject *owner, bool is_versioned);
bool is_dense_tensor(const DLTensor *tensor);
PyObject *array_of_export(const exported_tensor *exported);
/* NumPy's dtype for one of Tenon's. */
PyObject *numpy_type(DLDataType dtype);

/* ---- runner.c */

extern PyType_Spec runner_spec;

#endif
