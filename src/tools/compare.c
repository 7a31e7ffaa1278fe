/* tn_compare_dtypes: runs a model in several number types on one set of samples, beside the model as it is. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runtime/model.h"
#include "support/printable.h"
#include "targets/target.h"
#include "tools/runner.h"
#include "tools/warnings.h"

/* The model in one type, and its totals over the samples so far. */
typedef struct {
    const char *dtype;
    tn_model *model;
    tn_session *session;
    int64_t right, agreed; /* How often its best class was the label, and how often it was the first variant's. */
    double noise, signal;  /* The sums of the squares of the differences, and of the values. */
    double largest;        /* The largest difference. */
} variant;

typedef struct {
    tn_tool tool;
    tn_strings dtypes;
    const DLTensor *given_labels;
    DLTensor labels;           /* As float64. The data is NULL if there are none. */
    TN_LIST(variant) variants; /* The first is the model as it is. */
    tn_batches batches;
} comparison;

static tn_samples read_samples(tn_ctx *c, const tn_tool_options *options) {
    tn_samples samples = {0};
    for (int i = 0; i < options->input_count; i++) {
        const tn_named_tensor *set = &options->inputs[i];
        tn_push_context(c, "the samples of input '%s'", tn_printable(c, set->name));
        tn_dtype dtype = tn_check_tensor(c, &set->tensor);
        TN_PUSH(c, samples, (tn_sample_array){set->name, dtype, tn_dl_shape(&set->tensor), tn_dl_data(&set->tensor)});
        tn_pop_context(c);
    }
    return samples;
}

static DLTensor read_labels(tn_ctx *c, const DLTensor *given) {
    tn_push_context(c, "the labels");
    tn_check_tensor(c, given);
    DLTensor labels = tn_dl_convert(c, given, TN_DL_FLOAT64);
    tn_pop_context(c);
    return labels;
}

static void add_variant(tn_ctx *c, comparison *all, const char *dtype) {
    tn_compiler compiler = *all->tool.compiler;
    tn_tool tool = {all->tool.options, &compiler};
    bool is_int8 = strcmp(dtype, "int8") == 0;
    /* A target with its own quantizer only has int8, and would quantize the other types too, so they run on the CPU. */
    if (!is_int8 && tn_has_own_quantizer(c, compiler.job.settings.target.text))
        tn_set_tool_option(c, &tool, "target", "cpu");
    tn_set_tool_option(c, &tool, "dtype", dtype);
    tn_set_tool_option(c, &tool, "measure-layers", "0");
    /* How much a type loses to overflow is part of what is compared, so by default that is not an error. */
    if (!is_int8 && !compiler.has_max_error) tn_set_tool_option(c, &tool, "max-error", "0");
    tn_model *model = tn_build_for_tool(c, &tool);
    if (is_int8) tn_warn_of_layers(c, &tool);
    TN_PUSH(c, all->variants, (variant){dtype, model, tn_open_session(c, &tool.options, model)});
}

/* Returns -1 if a score is NaN. */
static int64_t best_class(const DLTensor *scores, int64_t first, int64_t classes) {
    int64_t best = 0;
    for (int64_t i = 0; i < classes; i++) {
        if (isnan(tn_dl_value(scores, first + i))) return -1;
        if (tn_dl_value(scores, first + i) > tn_dl_value(scores, first + best)) best = i;
    }
    return best;
}

static int64_t label_of(tn_ctx *c, const comparison *all, int64_t sample, int64_t classes) {
    double label = tn_dl_value(&all->labels, sample);
    if (!(label >= 0 && label < (double)classes && label == floor(label)))
        tn_fail(c, TN_BAD_ARGUMENT, "the label of sample %" PRId64 " is %g, but the model's classes are 0 to %" PRId64,
                sample, label, classes - 1);
    return (int64_t)label;
}

static void score(tn_ctx *c, const comparison *all, variant *v, int run) {
    const DLTensor *got = tn_session_output(v->session, 0), *want = tn_session_output(all->variants.v[0].session, 0);
    int64_t per_run = all->batches.per_run, classes = tn_dl_length(want) / per_run, first = run * per_run;
    if (!tn_dl_is_plain(want->dtype) || tn_dl_length(got) != tn_dl_length(want) || tn_dl_length(want) % per_run)
        tn_fail(c, TN_BAD_ARGUMENT,
                "output '%s' does not have as many numbers for each sample in every type; choose one that does with "
                "--outputs",
                tn_printable(c, tn_model_output(v->model, 0)->name));
    for (int64_t row = 0; row < tn_imin(per_run, all->batches.count - first); row++) {
        int64_t best = best_class(got, row * classes, classes);
        v->agreed += best == best_class(want, row * classes, classes);
        v->right += all->labels.data && best == label_of(c, all, first + row, classes);
        for (int64_t at = row * classes; at < (row + 1) * classes; at++) {
            double exact = tn_dl_value(want, at), difference = fabs(tn_dl_value(got, at) - exact);
            if (!isfinite(exact)) continue;
            v->noise += difference * difference;
            v->signal += exact * exact;
            v->largest = isnan(difference) ? INFINITY : fmax(v->largest, difference);
        }
    }
}

static void choose_types(tn_ctx *c, comparison *all) {
    TN_EACH (dtype, all->dtypes)
        if (!dtype) tn_fail(c, TN_BAD_ARGUMENT, "the name of type %d is NULL", dtype_at);
    if (all->dtypes.len) return;
    all->dtypes = tn_words(c, "float16 bfloat16 posit16 float8_e4m3fn float8_e5m2 posit8", " ");
    if (all->tool.compiler->job.number_options.samples.len) TN_PUSH(c, all->dtypes, "int8");
}

static void compare(tn_ctx *c, void *argument) {
    comparison *all = argument;
    if (all->tool.options.remote || all->tool.options.board)
        tn_fail(c, TN_BAD_ARGUMENT, "number types are compared on this machine; leave out the server or board");
    tn_fix_seed(&all->tool);
    choose_types(c, all);
    tn_samples samples = read_samples(c, &all->tool.options);
    if (all->given_labels) all->labels = read_labels(c, all->given_labels);

    add_variant(c, all, "float32");
    const tn_model *exact = all->variants.v[0].model;
    if (!tn_model_output_count(exact))
        tn_fail(c, TN_BAD_ARGUMENT, "the model has no output to compare; choose one with --outputs");
    all->batches = tn_deal_samples(c, samples, exact, tn_model_input_count(exact), "-i");
    if (all->given_labels && tn_dl_length(&all->labels) != all->batches.count)
        tn_fail(c, TN_BAD_ARGUMENT, "there are %s, but %s; give one for each",
                tn_count_text(c, all->batches.count, "sample"), tn_count_text(c, tn_dl_length(&all->labels), "label"));
    TN_EACH (dtype, all->dtypes)
        if (strcmp(dtype, "float32") != 0) add_variant(c, all, dtype);
    for (int run = 0; run < all->batches.runs; run++) {
        TN_EACH_POINTER (v, all->variants) {
            tn_run_batch(c, &all->batches, v->model, v->session, run);
            score(c, all, v, run);
        }
        tn_show_progress(&all->tool, "comparing", run + 1, all->batches.runs);
    }
}

static void report_comparison(tn_ctx *c, void *argument) {
    comparison *all = argument;
    double samples = (double)all->batches.count;
    const tn_type_score **types = TN_NEW(c, const tn_type_score *, all->variants.len);
    TN_EACH (v, all->variants) {
        tn_type_score type = {.dtype = tn_copy_text(c, v.dtype),
                              .accuracy = all->given_labels ? (double)v.right / samples : NAN,
                              .agreement = (double)v.agreed / samples,
                              .error = v.noise == 0 ? 0 : sqrt(v.noise / v.signal),
                              .largest_error = v.largest,
                              .weight_bytes = v.model->contents.code.data ? v.model->contents.weight_bytes : -1};
        types[v_at] = tn_copy(c, &type, sizeof type);
    }
    tn_compare_report report = {tn_copy_text(c, tn_model_output(all->variants.v[0].model, 0)->name), all->batches.count,
                                all->variants.len, types};
    all->tool.report = tn_new_report(c, &report, sizeof report);
}

tn_status tn_compare_dtypes(tn_compiler *compiler, const tn_tool_options *options, const char *const *dtypes,
                            int dtype_count, const DLTensor *labels, const tn_compare_report **report, tn_error *err) {
    comparison all = {{.compiler = compiler}, {(const char **)dtypes, dtype_count}, labels};
    bool has_arguments = compiler && report && (dtype_count == 0 || (dtype_count > 0 && dtypes));
    tn_status status = tn_run_tool(&all.tool, options, compare, report_comparison, has_arguments, err);
    if (report) *report = all.tool.report;
    return status;
}
