/* Text files, as editors save them. */
#ifndef TN_CLI_FILES_TEXT_H
#define TN_CLI_FILES_TEXT_H

#include "support/text.h"

/* In UTF-8, from UTF-8, Latin-1, or UTF-16 with a byte-order mark. It may hold NULs, and start with U+FEFF. */
tn_text cli_decode_text(tn_ctx *c, tn_bytes file);

#endif
