/* The module's functions, whose Python signatures are in tenon/_native.pyi. */
#include "native.h"

#include <dlfcn.h>
#include <string.h>

native_state native;

static PyObject *raise_message(tn_status status, PyObject *message) {
    PyObject *error = message ? PyObject_CallFunction(native.python.from_status, "iO", (int)status, message) : NULL;
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(message);
    return NULL;
}

PyObject *raise_status(tn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    return raise_message(status, message);
}

bool succeeded(tn_status status, const tn_error *err) {
    if (status == TN_OK) return true;
    raise_message(status, PyUnicode_DecodeUTF8(err->message, (Py_ssize_t)strlen(err->message), "backslashreplace"));
    return false;
}

static bool find_function(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    if (!address) PyErr_Format(PyExc_ImportError, "libtenon has no %s; build it with this package", name);
    return address;
}

static PyObject *link_module(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *handle, *objects;
    if (!PyArg_ParseTuple(arguments, "OO", &handle, &objects)) return NULL;
    void *library = PyLong_AsVoidPtr(handle);
    if (PyErr_Occurred()) return NULL;
#define FUNCTION(name)                                                                                                 \
    if (!find_function(library, "tn_" #name, &native.library.name)) return NULL;
#define OBJECT(name)                                                                                                   \
    if (!(native.python.name = PyMapping_GetItemString(objects, #name))) return NULL;
    LIBRARY_FUNCTIONS(FUNCTION)
    PYTHON_OBJECTS(OBJECT)
    return Py_NewRef(Py_None);
}

static PyObject *from_dlpack(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *what, *value;
    exported_tensor exported;
    if (!PyArg_ParseTuple(arguments, "UO", &what, &value) ||
        !export_tensor(what, value, device_type_of(value), NULL, &exported))
        return NULL;
    PyObject *array = array_of_export(&exported);
    Py_DECREF(exported.capsule);
    return array;
}

static PyObject *to_dlpack(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *address, *owner;
    int is_versioned;
    if (!PyArg_ParseTuple(arguments, "O!Op", &PyLong_Type, &address, &owner, &is_versioned)) return NULL;
    return capsule_of((tn_device_tensor){PyLong_AsVoidPtr(address)}, owner, is_versioned);
}

static PyObject *copy(PyObject *module, PyObject *address) {
    (void)module;
    const DLTensor *tensor = PyLong_AsVoidPtr(address);
    PyObject *dtype = tensor ? numpy_type(tensor->dtype) : NULL;
    PyObject *array = dtype ? copy_tensor(tensor, dtype) : NULL;
    Py_XDECREF(dtype);
    return array;
}

static PyMethodDef functions[] = {{"link", link_module, METH_VARARGS},
                                  {"from_dlpack", from_dlpack, METH_VARARGS},
                                  {"to_dlpack", to_dlpack, METH_VARARGS},
                                  {"copy", copy, METH_O},
                                  {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tenon._native", NULL, -1, functions};

/* PyMODINIT_FUNC makes it visible. */
PyMODINIT_FUNC PyInit__native(void) {
#define NAME(name, text)                                                                                               \
    if (!(native.names.name = PyUnicode_InternFromString(text))) return NULL;
    ATTRIBUTE_NAMES(NAME)
    native.no_arguments = PyTuple_New(0);
    native.dlpack_keywords = Py_BuildValue("{N(ii)}", PyUnicode_InternFromString("max_version"), 1, 1);
    native.loan_type = PyType_FromSpec(&loan_spec);
    if (!native.no_arguments || !native.dlpack_keywords || !native.loan_type) return NULL;
    PyObject *runner_type = PyType_FromSpec(&runner_spec), *module = runner_type ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddObjectRef(module, "Runner", runner_type) < 0) Py_CLEAR(module);
    Py_XDECREF(runner_type);
    return module;
}
