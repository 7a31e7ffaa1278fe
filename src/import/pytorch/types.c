/* PyTorch's numbers for its types, which are those of ScalarType in its export schema. */
#include <inttypes.h>

#include "import/pytorch/model.h"

enum { COMPLEX32 = 9, COMPLEX64, COMPLEX128 };

static const struct {
    int64_t number;
    tn_dtype dtype;
} types[] = {{1, TN_U8},          {2, TN_I8},      {3, TN_I16},       {4, TN_I32},     {5, TN_I64},
             {6, TN_F16},         {7, TN_F32},     {8, TN_F64},       {12, TN_BOOL},   {13, TN_BF16},
             {28, TN_U16},        {34, TN_U32},    {29, TN_F8E4M3FN}, {30, TN_F8E5M2}, {31, TN_F8E4M3FNUZ},
             {32, TN_F8E5M2FNUZ}, {33, TN_F8E8M0}, {35, TN_U64}};

bool tn_pt_find_dtype(int64_t type, tn_dtype *dtype) {
    for (int i = 0; i < TN_COUNT(types); i++) {
        if (types[i].number != type) continue;
        *dtype = types[i].dtype;
        return true;
    }
    return false;
}

tn_dtype tn_pt_dtype(tn_ctx *c, int64_t type) {
    tn_dtype dtype = TN_U64;
    if (type == COMPLEX64 || tn_pt_find_dtype(type, &dtype)) return dtype;
    if (type == COMPLEX32 || type == COMPLEX128)
        tn_fail(c, TN_UNSUPPORTED, "complex%d is not supported; compute in complex64", type == COMPLEX32 ? 32 : 128);
    tn_fail(c, TN_UNSUPPORTED, "PyTorch's type number %" PRId64 " is not supported; export the model in another type",
            type);
}

bool tn_pt_is_complex(const tn_pt_value *value) {
    return value && value->meta && value->meta->type >= COMPLEX32 && value->meta->type <= COMPLEX128;
}
