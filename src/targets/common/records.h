/* What the tuner found, as JSON lines. docs/tuning.md describes the format. */
#ifndef TN_TARGETS_COMMON_RECORDS_H
#define TN_TARGETS_COMMON_RECORDS_H

#include "support/text.h"
#include "targets/common/knobs.h"

enum { TN_RECORD_VERSION = 1, TN_MAX_CHOICES = 8 };

/* How a knob is spelled and searched. */
typedef struct {
    const char *name;
    int64_t choices[TN_MAX_CHOICES];   /* the most promising first. A knob with none is a size, and is scaled */
    const char *words[TN_MAX_CHOICES]; /* for each value, if they are not written as numbers */
    bool changes_sums;   /* it changes the order of sums, so results round differently and other sizes suit */
    bool is_chosen_late; /* a site's `choose` does not report it */
} tn_knob_info;

extern const tn_knob_info tn_knob_infos[];

typedef enum {
    TN_NO_GAIN,
    TN_DIFFERS,   /* its results are not the default's, or it could not be built */
    TN_PROMISING, /* it won on its own, and has yet to win in the whole model */
    TN_KEPT       /* only these change what is compiled */
} tn_verdict;

/* One candidate for one kernel. */
typedef struct {
    const char *target, *kernel;
    int64_t l2_bytes; /* that the templates planned for */
    int threads;
    tn_knobs knobs;
    tn_verdict verdict;
    double ratio;          /* of its time to the default's; 0 if it was not timed */
    const char *candidate; /* the name of a device's candidate, which has no knobs; otherwise NULL */
} tn_record;

typedef struct {
    TN_LIST(tn_record *) list;
    const char *path, *digest; /* of the file, if they came from one */
} tn_records;

/* A failure names the line. No bytes at all are no records. */
tn_records tn_parse_records(tn_ctx *c, tn_bytes bytes);
tn_records *tn_read_records(tn_ctx *c, const char *path);
const char *tn_records_text(tn_ctx *c, const tn_records *records);
/* NULL if the value is written as a number. */
const char *tn_knob_word(tn_knob knob, int64_t value);

#endif
