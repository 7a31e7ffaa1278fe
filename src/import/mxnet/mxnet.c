/* The MXNet importer, from the top. It has no rules yet, so it claims no file. */
#include "import/format.h"

static bool recognises(tn_bytes bytes) {
    (void)bytes;
    return false;
}

static tn_strings operators(tn_ctx *c) {
    (void)c;
    return (tn_strings){0};
}

const tn_format_info tn_mxnet_format = {"MXNet", recognises, .operators = operators};
