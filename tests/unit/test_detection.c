/* Suppression against its textbook form, under every framework's rules. Boxes and scores lie on coarse grids, so that
 * ties, overlaps exactly at the limit, and empty and inverted boxes are all common. */
#include <math.h>

#include "graphs.h"
#include "harness.h"
#include "ops/shape/compact.h"
#include "ops/vision/detect.h"

enum { BATCH = 2, CLASSES = 3, MAX_BOXES = 24, MAX_KEPT = 5, SLOTS = 9, PER_BOX = 2 };
static const float overlap_limit = 0.25F, threshold = 0.25F;

typedef struct {
    tn_box_form form;
    bool admits_threshold, drops_at_overlap, has_labels, softens_only;
    float softness;
} rules;

static const rules all_rules[] = {
    {TN_BOX_ANY_CORNERS},
    {TN_BOX_CENTRE, .has_labels = true},
    {TN_BOX_CORNERS, .admits_threshold = true},
    {TN_BOX_CORNERS, .admits_threshold = true, .drops_at_overlap = true, .has_labels = true},
    {TN_BOX_ANY_CORNERS, .softens_only = true},
    {TN_BOX_ANY_CORNERS, .softens_only = true, .softness = 0.3F},
    {TN_BOX_ANY_CORNERS, .drops_at_overlap = true, .softness = 0.3F},
};

typedef struct {
    int count;
    float *boxes, *scores, *labels;
    tensors inputs;
} scene;

static float *add_input(tn_ctx *c, scene *s, tn_ints shape, uint64_t *seed, int levels, float step) {
    tensor t = new_tensor(c, TN_F32, shape);
    for (int64_t i = 0; i < tensor_count(t); i++) ((float *)t.data)[i] = (float)draw(seed, levels) * step;
    TN_PUSH(c, s->inputs, t);
    return t.data;
}

static scene random_scene(tn_ctx *c, uint64_t seed) {
    scene s = {(int)(seed % (MAX_BOXES + 1))};
    s.boxes = add_input(c, &s, TN_INTS(c, BATCH, s.count, 4), &seed, 5, 1);
    s.scores = add_input(c, &s, TN_INTS(c, BATCH, CLASSES, s.count), &seed, 9, 0.125F);
    s.labels = add_input(c, &s, TN_INTS(c, BATCH, s.count), &seed, 2, 1);
    return s;
}

static const float *box_of(const scene *s, int picture, int box) { return s->boxes + 4L * (picture * s->count + box); }
static const float *scores_of(const scene *s, int picture, int class) {
    return s->scores + (ptrdiff_t)(picture * CLASSES + class) * s->count;
}

static float overlap_of(const float *a, const float *b, tn_box_form form) {
    float areas[2] = {1, 1}, shared = 1;
    for (int axis = 0; axis < 2; axis++) {
        float low[2], high[2];
        for (int i = 0; i < 2; i++) {
            float p = (i ? b : a)[axis], q = (i ? b : a)[axis + 2];
            low[i] = form == TN_BOX_CENTRE ? p - q / 2 : form == TN_BOX_CORNERS ? p : fminf(p, q);
            high[i] = form == TN_BOX_CENTRE ? p + q / 2 : form == TN_BOX_CORNERS ? q : fmaxf(p, q);
            if (high[i] <= low[i]) return 0;
            areas[i] *= high[i] - low[i];
        }
        shared *= fmaxf(0, fminf(high[0], high[1]) - fmaxf(low[0], low[1]));
    }
    return shared / (areas[0] + areas[1] - shared);
}

typedef struct {
    int count, boxes[MAX_KEPT];
    float scores[MAX_KEPT];
} outcome;

/* Takes the best, has it strike or soften all the others at once, and repeats. */
static outcome suppress_plainly(const scene *s, int picture, const float *given, rules r) {
    float scores[MAX_BOXES];
    const float *labels = s->labels + (ptrdiff_t)picture * s->count;
    for (int i = 0; i < s->count; i++) scores[i] = given[i];
    outcome kept = {0};
    while (kept.count < MAX_KEPT) {
        int best = -1;
        for (int i = 0; i < s->count; i++) {
            bool counts = scores[i] > threshold || (r.admits_threshold && scores[i] == threshold);
            if (counts && (best < 0 || scores[i] > scores[best])) best = i;
        }
        if (best < 0) break;
        kept.boxes[kept.count] = best;
        kept.scores[kept.count++] = scores[best];
        scores[best] = NAN;
        for (int i = 0; i < s->count; i++) {
            if (r.has_labels && labels[i] != labels[best]) continue;
            float overlap = overlap_of(box_of(s, picture, i), box_of(s, picture, best), r.form);
            bool is_close = overlap > overlap_limit || (r.drops_at_overlap && overlap == overlap_limit);
            if (r.softness > 0) scores[i] *= expf(-0.5F / r.softness * overlap * overlap);
            if (is_close && !(r.softens_only && r.softness > 0)) scores[i] = NAN;
        }
    }
    return kept;
}

static tn_suppression begin_model(tn_ctx *c, rules r) {
    tn_begin_graph(c);
    tn_expr *batch = tn_index(c, BATCH), *count = tn_symbol(c, "count", 0, TN_MAX_DIM);
    tn_suppression of = {.form = r.form, .max = tn_index(c, MAX_KEPT), .softens_only = r.softens_only};
    of.boxes = tn_input(c, "boxes", TN_F32, TN_EXPRS(c, batch, count, tn_index(c, 4)));
    of.scores = tn_input(c, "scores", TN_F32, TN_EXPRS(c, batch, tn_index(c, CLASSES), count));
    tn_node *labels = tn_input(c, "labels", TN_F32, TN_EXPRS(c, batch, count));
    of.labels = r.has_labels ? labels : NULL;
    of.overlap = tn_scalar(c, TN_F32, overlap_limit);
    of.threshold = tn_scalar(c, TN_F32, threshold);
    of.softness = tn_scalar(c, TN_F32, r.softness);
    of.admits_threshold = r.admits_threshold;
    of.drops_at_overlap = r.drops_at_overlap;
    return of;
}

static void expect(tensor t, int64_t at, double want) {
    assert_in_range(at, 0, tensor_count(t) - 1);
    double got = tn_convert(TN_F64, t.dtype, tn_get_value(t.dtype, t.data, at)).f;
    if (!(fabs(got - want) <= 1e-6)) fail_msg("element %d is %g, not %g", (int)at, got, want);
}

typedef void (*checker)(const scene *s, rules r, tensors got);

static void try_scenes(tn_ctx *c, tn_nodes outputs, const char *target, rules r, checker check) {
    tn_model *model = compile_graph(c, finish_graph(c, outputs), target, true);
    for (int seed = 0; seed < seeds_to_try(2 * MAX_BOXES); seed++) {
        scene s = random_scene(c, (uint64_t)seed);
        check(&s, r, run_model(c, model, s.inputs, 2));
    }
}

static void check_lists(const scene *s, rules r, tensors got) {
    int64_t slots = tn_imin(s->count, MAX_KEPT);
    assert_int_equal(got.v[0].shape.v[2], slots);
    for (int list = 0; list < BATCH * CLASSES; list++) {
        outcome want = suppress_plainly(s, list / CLASSES, scores_of(s, 0, list), r);
        bool is_kept[MAX_BOXES] = {0};
        for (int i = 0; i < slots; i++) {
            expect(got.v[0], list * slots + i, i < want.count ? want.boxes[i] : -1);
            expect(got.v[1], list * slots + i, want.scores[i]);
            is_kept[want.boxes[i]] |= i < want.count;
        }
        expect(got.v[2], list, want.count);
        for (int i = 0; i < s->count; i++) expect(got.v[3], list * s->count + i, is_kept[i]);
    }
}

static void try_lists(tn_ctx *c, const char *target, rules r) {
    tn_suppression of = begin_model(c, r);
    tn_node *kept = tn_suppress(c, of), *marks = tn_mark_picks(c, kept, of.scores->shape.v[2]);
    try_scenes(c, TN_NODES(c, kept, tn_kept_scores(c, of, kept), tn_count_picks(c, kept), marks), target, r,
               check_lists);
}

SANDBOXED(every_set_of_rules_is_followed) {
    for (int i = 0; i < TN_COUNT(all_rules); i++) try_lists(c, "interp", all_rules[i]);
}

SANDBOXED(generated_code_follows_them_too) {
    try_lists(c, "cpu", all_rules[3]);
    try_lists(c, "cpu", all_rules[6]);
}

static void check_selection(const scene *s, rules r, tensors got) {
    outcome want = suppress_plainly(s, 0, s->scores, r);
    assert_int_equal(got.v[0].shape.v[0], want.count);
    assert_int_equal(got.v[1].shape.v[0], MAX_KEPT);
    for (int i = 0; i < MAX_KEPT; i++) {
        if (i < want.count) expect(got.v[0], i, want.boxes[i]);
        expect(got.v[1], i, want.boxes[i]);
        expect(got.v[2], i, want.scores[i]);
    }
    expect(got.v[3], 0, want.count);
}

SANDBOXED(one_list_is_cut_to_size_or_padded) {
    tn_suppression of = begin_model(c, all_rules[5]);
    tn_expr *zero = tn_index(c, 0), *one = tn_index(c, 1), *count = of.scores->shape.v[2];
    of.boxes = tn_reshape(c, tn_slice_axis(c, of.boxes, 0, zero, one), TN_EXPRS(c, count, tn_index(c, 4)));
    of.scores = tn_slice_axis(c, tn_slice_axis(c, of.scores, 0, zero, one), 1, zero, one);
    of.scores = tn_reshape(c, of.scores, TN_EXPRS(c, count));
    tn_selection cut = tn_select_boxes(c, of, false), padded = tn_select_boxes(c, of, true);
    try_scenes(c, TN_NODES(c, cut.positions, padded.positions, padded.scores, padded.count), "interp", all_rules[5],
               check_selection);
}

/* A box of NULL stands for an empty slot. */
static void expect_detection(tensors got, int slot, const float *box, float score, int class) {
    for (int i = 0; i < 4; i++) expect(got.v[0], slot * 4 + i, box ? box[i] : 0);
    expect(got.v[1], slot, box ? score : 0);
    expect(got.v[2], slot, box ? class : 0);
}

static void check_by_class(const scene *s, rules r, tensors got) {
    for (int picture = 0; picture < BATCH; picture++) {
        outcome kept[CLASSES];
        int next[CLASSES] = {0}, count = 0;
        for (int k = 0; k < CLASSES; k++) kept[k] = suppress_plainly(s, picture, scores_of(s, picture, k), r);
        for (int slot = picture * SLOTS; slot < (picture + 1) * SLOTS; slot++) {
            int k = -1;
            for (int i = 0; i < CLASSES; i++)
                if (next[i] < kept[i].count && (k < 0 || kept[i].scores[next[i]] > kept[k].scores[next[k]])) k = i;
            if (k < 0) {
                expect_detection(got, slot, NULL, 0, 0);
                continue;
            }
            expect_detection(got, slot, box_of(s, picture, kept[k].boxes[next[k]]), kept[k].scores[next[k]], k);
            next[k]++;
            count++;
        }
        expect(got.v[3], picture, count);
    }
}

static int best_class(const scene *s, int picture, int box, int other_than) {
    int best = -1;
    for (int k = 0; k < CLASSES; k++)
        if (k != other_than && (best < 0 || scores_of(s, picture, k)[box] > scores_of(s, picture, best)[box])) best = k;
    return best;
}

static void check_by_box(const scene *s, rules r, tensors got) {
    for (int picture = 0; picture < BATCH; picture++) {
        float best[MAX_BOXES];
        for (int i = 0; i < s->count; i++) best[i] = scores_of(s, picture, best_class(s, picture, i, -1))[i];
        outcome want = suppress_plainly(s, picture, best, r);
        for (int i = 0, k = -1; i < MAX_KEPT * PER_BOX; i++) {
            int slot = picture * MAX_KEPT * PER_BOX + i, box = want.boxes[i / PER_BOX];
            if (i / PER_BOX >= want.count) {
                expect_detection(got, slot, NULL, 0, 0);
                continue;
            }
            k = best_class(s, picture, box, i % PER_BOX ? k : -1);
            expect_detection(got, slot, box_of(s, picture, box), scores_of(s, picture, k)[box], k);
        }
        expect(got.v[3], picture, want.count);
    }
}

SANDBOXED(classes_are_suppressed_apart_and_merged) {
    tn_detections found = tn_detect_by_class(c, begin_model(c, all_rules[2]), tn_index(c, SLOTS));
    try_scenes(c, TN_NODES(c, found.boxes, found.scores, found.classes, found.counts), "cpu", all_rules[2],
               check_by_class);
}

SANDBOXED(boxes_are_suppressed_by_their_best_class) {
    tn_detections found = tn_detect_by_box(c, begin_model(c, all_rules[2]), PER_BOX);
    try_scenes(c, TN_NODES(c, found.boxes, found.scores, found.classes, found.counts), "cpu", all_rules[2],
               check_by_box);
}

SANDBOXED(scales_divide_a_code) {
    static const float code[] = {5, -10, 0, 3.465736F /* 5 ln 2 */}, anchor[] = {1, 2, 4, 1};
    static const double want[] = {1, 0, 5, 2};
    tn_begin_graph(c);
    tn_exprs shape = TN_EXPRS(c, tn_index(c, 4));
    tn_node *box = tn_decode_boxes(c, tn_constant(c, TN_F32, shape, code), tn_constant(c, TN_F32, shape, anchor),
                                   (tn_box_coding){TN_BOX_CENTRE, {10, 10, 5, 5}, .divides = true});
    tensors got = run_model(c, compile_graph(c, finish_graph(c, TN_NODES(c, box)), "interp", false), (tensors){0}, 1);
    for (int i = 0; i < TN_COUNT(want); i++) expect(got.v[0], i, want[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(every_set_of_rules_is_followed),
        SANDBOXED_TEST(generated_code_follows_them_too),
        SANDBOXED_TEST(one_list_is_cut_to_size_or_padded),
        SANDBOXED_TEST(classes_are_suppressed_apart_and_merged),
        SANDBOXED_TEST(boxes_are_suppressed_by_their_best_class),
        SANDBOXED_TEST(scales_divide_a_code),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
