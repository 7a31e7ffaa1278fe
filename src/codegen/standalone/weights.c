/* Exported weights, as constant arrays, which a linker leaves in flash. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "codegen/printer.h"
#include "codegen/standalone/standalone.h"

enum { LINE = 100 };

/* Nine digits identify any float32. Values of the usual types are printed without building expressions, as there may be
 * millions. */
static void print_item(tn_ctx *c, tn_text *out, tn_dtype dtype, tn_value value) {
    char digits[32];
    if (dtype == TN_F32 && isfinite(value.f)) {
        snprintf(digits, sizeof digits, "%.9g", value.f);
        tn_print(c, out, strpbrk(digits, ".e") ? " %sf," : " %s.0f,", digits);
    } else if (!tn_is_float(dtype) && tn_dtypes[dtype].bits < 64 && dtype != TN_U32) {
        tn_print(c, out, " %" PRId64 ",", value.i);
    } else {
        tn_print(c, out, " %s,", tn_c_literal(c, tn_const(c, dtype, value)));
    }
}

const char *tn_print_weights(tn_ctx *c, tn_buffers weights, const char *prefix, const tn_cpu *cpu) {
    tn_text out = {0};
    tn_print(c, &out, "/* " TN_BANNER " The model's weights, in the order that its kernels read them. */\n");
    tn_print(c, &out, "#include <math.h>\n\n#include \"%s.h\"\n", prefix);
    TN_EACH (b, weights) {
        int64_t count = b->count->value.i;
        bool is_read_as_words = cpu->intrinsics[0] && tn_dtypes[b->dtype].bytes < 4;
        tn_print(c, &out, "\nconst %s %s_weights%d[%" PRId64 "]%s = {%s", tn_c_element(c, b->dtype), prefix, b_at,
                 tn_imax(count, 1), is_read_as_words ? " __attribute__((aligned(4)))" : "", count ? "" : "0");
        for (int64_t i = 0, line = 0; i < count; i++) {
            if (i == 0 || (int64_t)out.len - line > LINE) {
                line = (int64_t)out.len;
                tn_print(c, &out, "\n   ");
            }
            print_item(c, &out, b->dtype, tn_get_value(b->dtype, b->data, i));
        }
        tn_print(c, &out, "\n};\n");
    }
    return tn_chars(&out);
}
