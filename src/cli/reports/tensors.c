#include "cli/reports/reports.h"

void cli_json_tensor_info(tn_json *json, const tn_tensor_info *info) {
    tn_json_string(json, "name", info->name);
    tn_json_string(json, "dtype", tn_dtype_name(info->dtype));
    if (info->rank < 0) {
        tn_json_string(json, "shape", NULL);
        return;
    }
    tn_json_open(json, "shape", '[');
    for (int axis = 0; axis < info->rank; axis++) {
        if (info->shape[axis] < 0) tn_json_string(json, NULL, tn_dim_name(info, axis));
        else tn_json_integer(json, NULL, info->shape[axis]);
    }
    tn_json_close(json, ']');
}
