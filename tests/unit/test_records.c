#include <string.h>

#include "harness.h"
#include "targets/common/records.h"

#define PLACE "\"kernel\":\"conv\",\"target\":\"cpu\",\"l2_bytes\":524288,\"threads\":2}"
#define RECORD(knobs) "{\"version\":1,\"verdict\":\"kept\",\"ratio\":0.875,\"knobs\":{" knobs "}," PLACE

static const char sample[] = RECORD("\"method\":\"winograd\",\"rows\":96,\"patch_width\":4") "\n";

typedef struct {
    tn_bytes bytes;
    tn_records records;
} parsing;

static void parse_bytes(tn_ctx *c, void *argument) {
    parsing *job = argument;
    job->records = tn_parse_records(c, job->bytes);
}

static tn_status parse(tn_ctx *c, const char *text, size_t size, tn_records *records, tn_error *err) {
    parsing job = {{(const uint8_t *)text, size}};
    tn_status status = tn_try(c, parse_bytes, &job, err);
    if (records) *records = job.records;
    return status;
}

SANDBOXED(records_are_read_by_name_and_written_back) {
    tn_records records;
    const char *saved_on_windows = tn_format(c, "\xef\xbb\xbf%.*s\r\n\r\n", (int)strlen(sample) - 1, sample);
    assert_ok(parse(c, saved_on_windows, strlen(saved_on_windows), &records, &err));
    assert_int_equal(records.list.len, 1);
    tn_knobs expected = {{[TN_KNOB_METHOD] = TN_METHOD_WINOGRAD, [TN_KNOB_ROWS] = 96, [TN_KNOB_PATCH_WIDTH] = 4}};
    assert_memory_equal(&records.list.v[0]->knobs, &expected, sizeof expected);
    assert_string_equal(tn_records_text(c, &records), sample);
}

/* The file has each verdict, knob and method of its version. */
SANDBOXED(released_records_of_version_1_open_whole) {
    static const tn_knob columns[] = {TN_KNOB_METHOD,  TN_KNOB_ROWS,         TN_KNOB_COLUMNS,
                                      TN_KNOB_VECTORS, TN_KNOB_PATCH_HEIGHT, TN_KNOB_PATCH_WIDTH};
    static const struct {
        int64_t knobs[TN_COUNT(columns)];
        tn_verdict verdict;
        double ratio;
    } expected[] = {
        {{TN_METHOD_WINOGRAD, 128, 8, 3, 4, 4}, TN_DIFFERS, 0},
        {{TN_METHOD_DIRECT, 16, 32}, TN_NO_GAIN, 3.266},
        {{TN_METHOD_WINOGRAD, 128, 16, 0, 4, 4}, TN_PROMISING, 0.994},
        {{TN_METHOD_STRASSEN, 16, 32}, TN_NO_GAIN, 3.266},
        {{TN_METHOD_WINOGRAD, 144, 8, 0, 3, 4}, TN_KEPT, 0.875},
    };
    const tn_records *records = tn_read_records(c, TN_SOURCE_DIR "/tests/cases/released/records_1.jsonl");
    assert_int_equal(records->list.len, TN_COUNT(expected));
    TN_EACH (record, records->list) {
        for (int i = 0; i < TN_COUNT(columns); i++)
            assert_int_equal(record->knobs.v[columns[i]], expected[record_at].knobs[i]);
        assert_true(record->verdict == expected[record_at].verdict && record->ratio == expected[record_at].ratio);
        assert_true(record->l2_bytes == 262144 && record->threads == 1);
        assert_string_equal(record->target, "cpu -mcpu=x86-64");
        assert_non_null(strstr(record->kernel, "conv float32[1, 32, 16, 16] of ("));
    }
}

SANDBOXED(a_bad_line_is_named) {
    static const struct {
        const char *line, *words;
        tn_status status;
    } cases[] = {
        {"[1]", "line 2: it is not a JSON object", TN_BAD_FILE},
        {"{\"version\":2}", "line 2: it has format version 2", TN_UNSUPPORTED},
        {"{\"version\":1}", "its \"target\" must be a string", TN_BAD_FILE},
        {RECORD("\"rows\":-1"), "its \"rows\" must be a whole number", TN_BAD_FILE},
        {RECORD("\"rows\":1.5"), "its \"rows\" must be a whole number", TN_BAD_FILE},
        {RECORD("\"rows\":1e99"), "its \"rows\" must be a whole number", TN_BAD_FILE},
        {RECORD("\"method\":\"magic\""), "has no method \"magic\"", TN_UNSUPPORTED},
        {RECORD("\"\\u001b\":1"), "has no knob \"\\", TN_UNSUPPORTED},
    };
    for (int i = 0; i < TN_COUNT(cases); i++) {
        const char *text = tn_format(c, "%s%s\n", sample, cases[i].line);
        assert_refused(parse(c, text, strlen(text), NULL, &err), cases[i].status, cases[i].words);
    }
    assert_refused(parse(c, "\x08\x07\0onnx", 7, NULL, &err), TN_BAD_FILE, "line 1: it is not a record");
}

SANDBOXED(any_truncation_is_found) {
    for (size_t size = 1; size < strlen(sample) - 1; size++)
        assert_refused(parse(c, sample, size, NULL, &err), TN_BAD_FILE, "line 1: it is cut short");
}

SANDBOXED(damage_is_refused_or_reads_as_records_that_can_be_written) {
    static const char damage[] = "\0\n\"{}[]:,-9e.\\\xff";
    for (size_t at = 0; at < strlen(sample); at++)
        for (size_t i = 0; i < sizeof damage - 1; i++) {
            char *text = tn_copy(c, sample, sizeof sample);
            text[at] = damage[i];
            tn_records records;
            tn_status status = parse(c, text, strlen(sample), &records, NULL);
            assert_true(status == TN_OK || status == TN_BAD_FILE || status == TN_UNSUPPORTED);
            const char *again = status == TN_OK ? tn_records_text(c, &records) : "";
            assert_ok(parse(c, again, strlen(again), NULL, &err));
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(records_are_read_by_name_and_written_back),
        SANDBOXED_TEST(released_records_of_version_1_open_whole),
        SANDBOXED_TEST(a_bad_line_is_named),
        SANDBOXED_TEST(any_truncation_is_found),
        SANDBOXED_TEST(damage_is_refused_or_reads_as_records_that_can_be_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
