/* Other frameworks' tensors. Unlike numpy.from_dlpack, this knows the narrow types. */
#include "native.h"

#include <stdlib.h>
#include <string.h>

long device_type_of(PyObject *value) {
    PyObject *device = PyObject_CallMethodObjArgs(value, native.names.dlpack_device, NULL);
    PyObject *type = device ? PySequence_GetItem(device, 0) : NULL;
    long number = type ? PyLong_AsLong(type) : -1;
    Py_XDECREF(type);
    Py_XDECREF(device);
    return number;
}

static bool check_device(PyObject *what, long type, PyObject *stream) {
    if (stream || type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return true;
    if (!PyErr_Occurred())
        raise_status(TN_BAD_ARGUMENT, "%U must be in CPU memory; copy it there first%s", what,
                     is_cuda(type) ? ", or give it to a model that was compiled for \"cuda\"" : "");
    return false;
}

static PyObject *call_with(PyObject *method, PyObject *keywords, PyObject *stream) {
    if (!stream) return PyObject_Call(method, native.no_arguments, keywords);
    PyObject *all = keywords ? PyDict_Copy(keywords) : PyDict_New();
    PyObject *result = all && PyDict_SetItemString(all, "stream", stream) == 0 ? call_with(method, all, NULL) : NULL;
    Py_XDECREF(all);
    return result;
}

static PyObject *request_capsule(PyObject *value, PyObject *stream) {
    PyObject *method = PyObject_GetAttr(value, native.names.dlpack);
    if (!method) return NULL;
    PyObject *capsule = call_with(method, native.dlpack_keywords, stream);
    if (!capsule && PyErr_ExceptionMatches(PyExc_TypeError)) { /* a framework from before DLPack 1.0 */
        PyErr_Clear();
        capsule = call_with(method, NULL, stream);
    }
    Py_DECREF(method);
    return capsule;
}

/* The capsule is not marked as used, so it still frees the tensor when it goes. Returns NULL if it holds none. */
static const DLTensor *open_capsule(PyObject *capsule, uint64_t *flags) {
    *flags = 0;
    if (PyCapsule_IsValid(capsule, "dltensor"))
        return &((DLManagedTensor *)PyCapsule_GetPointer(capsule, "dltensor"))->dl_tensor;
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) return NULL;
    const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (managed->version.major != 1) return NULL;
    *flags = managed->flags;
    return &managed->dl_tensor;
}

bool export_tensor(PyObject *what, PyObject *value, long device_type, PyObject *stream, exported_tensor *exported) {
    PyObject *capsule = check_device(what, device_type, stream) ? request_capsule(value, stream) : NULL;
    if (!capsule) return false;
    uint64_t flags;
    const DLTensor *tensor = open_capsule(capsule, &flags);
    const char *type = tensor ? native.library.dtype_name(tensor->dtype) : NULL;
    if (!tensor || tensor->ndim < 0) {
        raise_status(TN_BAD_ARGUMENT, "%U did not export a tensor in DLPack 0.x or 1.x; convert it to a NumPy array",
                     what);
    } else if (strcmp(type, "unknown") == 0) {
        raise_status(TN_BAD_ARGUMENT, "%U has a type that Tenon does not; convert it to the model's", what);
    } else if (tensor->dtype.bits < 8 && !(flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED)) {
        raise_status(TN_BAD_ARGUMENT, "%U is packed %s; unpack it to one value in each byte", what, type);
    } else {
        bool is_writable = !(flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED));
        *exported = (exported_tensor){capsule, tensor, is_writable};
        return true;
    }
    Py_DECREF(capsule);
    return false;
}

/* ---- Tenon's own CUDA tensors */

/* A consumer may call a deleter on any thread, and even after Python has ended. */
static void end_loan(void *managed, PyObject *owner) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(owner);
        PyGILState_Release(state);
    }
    free(managed);
}

static void delete_plain(DLManagedTensor *self) { end_loan(self, self->manager_ctx); }
static void delete_versioned(DLManagedTensorVersioned *self) { end_loan(self, self->manager_ctx); }

/* A consumer that takes the tensor renames the capsule. */
static void free_unused_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor")) delete_plain(PyCapsule_GetPointer(capsule, "dltensor"));
    else if (PyCapsule_IsValid(capsule, "dltensor_versioned"))
        delete_versioned(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
}

PyObject *capsule_of(tn_device_tensor tensor, PyObject *owner, bool is_versioned) {
    DLTensor view;
    tn_error err;
    if (!succeeded(native.library.device_tensor_to_dlpack(tensor, &view, &err), &err)) return NULL;
    bool is_padded = view.dtype.bits < 8;
    if (is_padded && !is_versioned)
        return PyErr_Format(PyExc_BufferError, "only DLPack 1.1 can say that each %s has a byte of its own",
                            native.library.dtype_name(view.dtype));
    struct {
        union {
            DLManagedTensor plain;
            DLManagedTensorVersioned versioned;
        };
        int64_t strides[MAX_AXES];
    } *loan = malloc(sizeof *loan);
    if (!loan) return PyErr_NoMemory();
    view.strides = loan->strides;
    uint64_t stride = 1;
    for (int i = view.ndim - 1; i >= 0; stride *= (uint64_t)view.shape[i--]) view.strides[i] = (int64_t)stride;
    if (is_versioned)
        loan->versioned = (DLManagedTensorVersioned){
            {1, 1}, owner, delete_versioned, is_padded ? DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED : 0, view};
    else loan->plain = (DLManagedTensor){view, owner, delete_plain};
    PyObject *capsule = PyCapsule_New(loan, is_versioned ? "dltensor_versioned" : "dltensor", free_unused_capsule);
    if (capsule) Py_INCREF(owner);
    else free(loan);
    return capsule;
}

/* ---- Tensors in the host's memory */

bool is_dense_tensor(const DLTensor *tensor) {
    uint64_t stride = 1;
    for (int i = tensor->ndim - 1; tensor->strides && i >= 0; i--) {
        if (tensor->shape[i] != 1 && (uint64_t)tensor->strides[i] != stride) return false;
        stride *= (uint64_t)tensor->shape[i];
    }
    return ((uintptr_t)tensor->data + tensor->byte_offset) % (uintptr_t)item_bytes(tensor->dtype) == 0;
}

PyObject *numpy_type(DLDataType dtype) {
    return PyObject_CallFunction(native.python.numpy_type, "s", native.library.dtype_name(dtype));
}

PyObject *array_of_export(const exported_tensor *exported) {
    PyObject *dtype = numpy_type(exported->tensor->dtype);
    PyObject *array = dtype ? borrow_tensor(exported->tensor, dtype, exported->capsule, exported->is_writable) : NULL;
    Py_XDECREF(dtype);
    return array;
}
