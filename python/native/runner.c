/* A Runner knows a model's inputs and outputs. Its `run` binds values to them, runs a session, and returns arrays. */
#include "native.h"

/* Copying a smaller output is quicker than taking its memory from the session, and leaves less for the caller to keep.
 */
enum { TAKEN_FROM_BYTES = 1 << 14 };

/* An input that is needed, or an output that is returned. The objects belong to the runner's tuples. */
typedef struct {
    int index;
    PyObject *name, *what, *dtype;
    PyObject *missing; /* the message for an input that has no value */
    DLDataType code;
    bool is_output;
} port;

typedef struct {
    PyVarObject head;
    PyObject *arguments; /* of the constructor, which keep all the other objects alive */
    PyObject *device_tensor_type;
    PyObject *adopt; /* makes a DeviceTensor of an address. It is None unless the model runs on a CUDA device here */
    Py_ssize_t input_count, port_count;
    port ports[]; /* the inputs, and then the outputs */
} runner;

/* What one run knows of CUDA. */
typedef struct {
    PyObject *stream;   /* a new reference, or NULL while neither the caller nor a tensor has named one */
    bool keeps_outputs; /* An input is another framework's CUDA tensor. */
} cuda_use;

/* ---- Binding. Each of these returns the object that must stay alive during the run. */

static bool bind_tensor(tn_session *session, const port *p, const DLTensor *tensor) {
    tn_error err;
    tn_status status = p->is_output ? native.library.session_bind_output(session, p->index, tensor, &err)
                                    : native.library.session_set_input(session, p->index, tensor, &err);
    return succeeded(status, &err);
}

static bool bind_on_device(tn_session *session, const port *p, tn_device_tensor tensor) {
    tn_error err;
    tn_status status = p->is_output ? native.library.session_bind_device_output(session, p->index, tensor, &err)
                                    : native.library.session_set_device_input(session, p->index, tensor, &err);
    return succeeded(status, &err);
}

static PyObject *bind_device_tensor(tn_session *session, const port *p, PyObject *value) {
    PyObject *address = PyObject_GetAttrString(value, "_address");
    if (!address) return NULL;
    tn_device_tensor tensor = {PyLong_AsVoidPtr(address)};
    Py_DECREF(address);
    return bind_on_device(session, p, tensor) ? Py_NewRef(value) : NULL;
}

/* The value itself stays alive through the run, and is what the caller gets back for an output. */
static PyObject *bind_cuda_tensor(tn_session *session, const port *p, PyObject *value, cuda_use *cuda) {
    if (!cuda->stream) cuda->stream = CALL(native.python.current_stream, value);
    exported_tensor exported;
    if (!cuda->stream || !export_tensor(p->what, value, kDLCUDA, cuda->stream, &exported)) return NULL;
    cuda->keeps_outputs |= !p->is_output;
    tn_device_tensor tensor = {0};
    tn_error err;
    tn_status status = native.library.device_tensor_from_dlpack(exported.tensor, &tensor, &err);
    PyObject *bound = NULL;
    if (status != TN_OK) raise_status(status, "%U: %s", p->what, err.message);
    else if (p->is_output && !exported.is_writable)
        raise_status(TN_BAD_ARGUMENT, "%U can only be written to a tensor that is writable", p->what);
    else if (bind_on_device(session, p, tensor)) bound = Py_NewRef(p->is_output ? value : exported.capsule);
    native.library.device_tensor_free(tensor);
    Py_DECREF(exported.capsule);
    return bound;
}

/* An array of another type than the port's is described too, so that the library can refuse it by name. */
static bool describe_type(const port *p, PyObject *array, DLDataType *code) {
    PyObject *dtype = PyObject_GetAttr(array, native.names.dtype);
    int is_right = dtype ? PyObject_RichCompareBool(dtype, p->dtype, Py_EQ) : -1;
    *code = p->code;
    PyObject *other = is_right == 0 ? CALL(native.python.type_code, p->what, dtype) : NULL;
    bool is_described = is_right > 0 || (other && PyArg_ParseTuple(other, "BB", &code->code, &code->bits));
    Py_XDECREF(other);
    Py_XDECREF(dtype);
    return is_described;
}

/* Returns a dense array for a value that is not one: a copy for an input, and for an output perhaps an error. */
static PyObject *make_dense(const port *p, PyObject *value) {
    if (p->is_output) return CALL(native.python.to_write, p->what, value);
    return PyObject_CallFunction(native.python.to_read, "OOs", p->what, value, native.library.dtype_name(p->code));
}

/* Puts `other`, which may be NULL after an error, in the place of *array, and views it. */
static bool replace_array(PyObject **array, PyObject *other, array_view *view) {
    Py_DECREF(*array);
    *array = other;
    return other && view_array(other, view);
}

/* Takes over the reference to `array`, which may be NULL after an error. */
static PyObject *bind_array(tn_session *session, const port *p, PyObject *array) {
    array_view view;
    bool is_viewed = array && view_array(array, &view);
    if (is_viewed && !view.is_dense && !p->is_output) /* a plain copy mends all but the byte order, and is quick */
        is_viewed = replace_array(&array, PyObject_CallMethodObjArgs(array, native.names.copy, NULL), &view);
    if (is_viewed && (!view.is_dense || (p->is_output && !view.is_writable)))
        is_viewed = replace_array(&array, make_dense(p, array), &view);
    if (is_viewed && describe_type(p, array, &view.tensor.dtype) && bind_tensor(session, p, &view.tensor)) return array;
    Py_XDECREF(array);
    return NULL;
}

/* An output is returned to the caller as an array, but a dense input needs none. */
static PyObject *bind_dlpack(tn_session *session, const port *p, PyObject *value, cuda_use *cuda) {
    long type = device_type_of(value);
    if (cuda && is_cuda(type)) return bind_cuda_tensor(session, p, value, cuda);
    exported_tensor exported;
    if (!export_tensor(p->what, value, type, NULL, &exported)) return NULL;
    PyObject *bound = NULL;
    if (p->is_output || !is_dense_tensor(exported.tensor)) bound = bind_array(session, p, array_of_export(&exported));
    else if (bind_tensor(session, p, exported.tensor)) bound = Py_NewRef(exported.capsule);
    Py_DECREF(exported.capsule);
    return bound;
}

static bool is_instance(PyObject *value, PyObject *type) { return PyObject_TypeCheck(value, (PyTypeObject *)type); }

static bool is_plain_numbers(PyObject *value) {
    return PyList_CheckExact(value) || PyTuple_CheckExact(value) || PyFloat_CheckExact(value) ||
           PyLong_CheckExact(value) || PyBool_Check(value);
}

static PyObject *bind_value(const runner *self, tn_session *session, const port *p, PyObject *value, cuda_use *cuda) {
    if (Py_TYPE(value) == (PyTypeObject *)native.python.ndarray) return bind_array(session, p, Py_NewRef(value));
    if (is_instance(value, self->device_tensor_type)) return bind_device_tensor(session, p, value);
    if (is_instance(value, native.python.ndarray) || (!p->is_output && is_instance(value, native.python.generic)))
        return bind_array(session, p, CALL(native.python.asarray, value));
    if (!p->is_output && is_plain_numbers(value)) {
        PyObject *array = convert_numbers(value, p->dtype, p->code);
        if (array != Py_None) return bind_array(session, p, array);
        Py_DECREF(array);
    } else if (PyObject_HasAttr(value, native.names.dlpack)) {
        return bind_dlpack(session, p, value, self->adopt == Py_None ? NULL : cuda);
    }
    return bind_array(session, p, make_dense(p, value));
}

/* The session still points to the last run's memory, so every port is bound anew. An output that is left to the session
 * gives None. `values` is a dict, or None. */
static PyObject *bind_port(const runner *self, tn_session *session, const port *p, PyObject *values, cuda_use *cuda) {
    PyObject *value = values == Py_None ? NULL : Py_XNewRef(PyDict_GetItemWithError(values, p->name));
    if (value) {
        PyObject *bound = bind_value(self, session, p, value, cuda);
        Py_DECREF(value);
        return bound;
    }
    if (PyErr_Occurred()) return NULL;
    if (!p->is_output) return raise_status(TN_BAD_ARGUMENT, "%U", p->missing);
    return bind_tensor(session, p, NULL) ? Py_NewRef(Py_None) : NULL;
}

/* ---- Running */

static bool set_seed(tn_session *session, PyObject *seed) {
    uint64_t number = seed == Py_None ? 0 : PyLong_AsUnsignedLongLong(seed);
    native.library.session_set_seed(session, seed == Py_None ? NULL : &number);
    return !PyErr_Occurred();
}

/* A session is reused, so each run says both anew. */
static bool set_cuda_use(const runner *self, tn_session *session, cuda_use cuda) {
    if (self->adopt == Py_None) return true;
    void *stream = cuda.stream ? PyLong_AsVoidPtr(cuda.stream) : NULL;
    tn_error err;
    return !PyErr_Occurred() && succeeded(native.library.session_set_stream(session, stream, &err), &err) &&
           succeeded(native.library.session_keep_outputs_on_device(session, cuda.keeps_outputs, &err), &err);
}

static bool run_session(tn_session *session, PyObject *instead) {
    if (instead != Py_None) {
        PyObject *result = PyObject_CallFunction(instead, "N", PyLong_FromVoidPtr(session));
        Py_XDECREF(result);
        return result;
    }
    tn_error err;
    PyThreadState *thread = PyEval_SaveThread();
    tn_status status = native.library.session_run(session, &err);
    PyEval_RestoreThread(thread);
    return succeeded(status, &err);
}

static PyObject *fetch_output(tn_session *session, const port *p) {
    const DLTensor *result = native.library.session_output(session, p->index);
    if (result && count_items(result) * item_bytes(p->code) < TAKEN_FROM_BYTES) return copy_tensor(result, p->dtype);
    DLManagedTensor *taken;
    tn_error err;
    if (!succeeded(native.library.session_take_output(session, p->index, &taken, &err), &err)) return NULL;
    return adopt_tensor(taken, p->dtype);
}

static PyObject *keep_output(const runner *self, tn_session *session, const port *p) {
    tn_device_tensor tensor;
    tn_error err;
    if (!succeeded(native.library.session_device_output(session, p->index, &tensor, &err), &err)) return NULL;
    return PyObject_CallFunction(self->adopt, "NO", PyLong_FromVoidPtr(tensor.opaque), p->dtype);
}

static PyObject *collect_outputs(const runner *self, tn_session *session, PyObject *bound, bool are_kept) {
    PyObject *outputs = PyDict_New();
    for (Py_ssize_t i = self->input_count; outputs && i < self->port_count; i++) {
        PyObject *given = PyTuple_GetItem(bound, i);
        PyObject *value = given != Py_None ? Py_NewRef(given)
                          : are_kept       ? keep_output(self, session, &self->ports[i])
                                           : fetch_output(session, &self->ports[i]);
        if (!value || PyDict_SetItem(outputs, self->ports[i].name, value) < 0) Py_CLEAR(outputs);
        Py_XDECREF(value);
    }
    return outputs;
}

static PyObject *run(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
    enum { SESSION, INPUTS, OUT, SEED, INSTEAD, STREAM, ARGUMENT_COUNT };
    if (count != ARGUMENT_COUNT) return PyErr_Format(PyExc_TypeError, "run takes %d arguments", ARGUMENT_COUNT);
    const runner *self = (runner *)object;
    tn_session *session = PyLong_AsVoidPtr(arguments[SESSION]);
    cuda_use cuda = {arguments[STREAM] == Py_None ? NULL : Py_NewRef(arguments[STREAM])};
    PyObject *bound = set_seed(session, arguments[SEED]) ? PyTuple_New(self->port_count) : NULL;
    for (Py_ssize_t i = 0; bound && i < self->port_count; i++) {
        const port *p = &self->ports[i];
        PyObject *value = bind_port(self, session, p, arguments[p->is_output ? OUT : INPUTS], &cuda);
        if (value) PyTuple_SetItem(bound, i, value);
        else Py_CLEAR(bound);
    }
    bool has_run = bound && set_cuda_use(self, session, cuda) && run_session(session, arguments[INSTEAD]);
    PyObject *outputs = has_run ? collect_outputs(self, session, bound, cuda.keeps_outputs) : NULL;
    Py_XDECREF(cuda.stream);
    Py_XDECREF(bound);
    return outputs;
}

/* ---- The type */

static bool read_port(const tn_model *model, PyObject *description, bool is_output, port *p) {
    if (!PyArg_ParseTuple(description, "iUUOU", &p->index, &p->name, &p->what, &p->dtype, &p->missing)) return false;
    const tn_tensor_info *info =
        (is_output ? native.library.model_output : native.library.model_input)(model, p->index);
    if (!info) return PyErr_Format(PyExc_IndexError, "the model has no %U", p->what);
    p->code = info->dtype;
    p->is_output = is_output;
    return true;
}

static PyObject *new_runner(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *handle, *inputs, *outputs, *device_tensor_type, *adopt;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!O", &PyLong_Type, &handle, &PyTuple_Type, &inputs, &PyTuple_Type,
                          &outputs, &PyType_Type, &device_tensor_type, &adopt))
        return NULL;
    Py_ssize_t input_count = PyTuple_Size(inputs), port_count = input_count + PyTuple_Size(outputs);
    runner *self = (runner *)PyType_GenericAlloc(type, port_count);
    if (!self) return NULL;
    self->arguments = Py_NewRef(arguments);
    self->device_tensor_type = device_tensor_type;
    self->adopt = adopt;
    self->input_count = input_count;
    self->port_count = port_count;
    for (Py_ssize_t i = 0; i < port_count; i++) {
        bool is_output = i >= input_count;
        PyObject *description = is_output ? PyTuple_GetItem(outputs, i - input_count) : PyTuple_GetItem(inputs, i);
        if (read_port(PyLong_AsVoidPtr(handle), description, is_output, &self->ports[i])) continue;
        Py_DECREF((PyObject *)self);
        return NULL;
    }
    return (PyObject *)self;
}

static void free_runner(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    Py_DECREF(((runner *)object)->arguments);
    PyObject_Free(object);
    Py_DECREF(type);
}

static PyMethodDef runner_methods[] = {{"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL}, {NULL}};
static PyType_Slot runner_slots[] = {
    {Py_tp_new, new_runner}, {Py_tp_dealloc, free_runner}, {Py_tp_methods, runner_methods}, {0}};
PyType_Spec runner_spec = {"tenon._native.Runner", sizeof(runner), sizeof(port), Py_TPFLAGS_DEFAULT, runner_slots};
