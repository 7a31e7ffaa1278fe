/* What compiling costs, counted in bytes, grows no faster than the graph. */
#include <string.h>

#include "compiler/finish.h"
#include "graphs.h"
#include "harness.h"
#include "lower/memory/live_ranges.h"
#include "targets/micro/target.h"

enum { WIDTH = 16, LAYERS = 1200 };

static tn_exprs shape_of(tn_ctx *c, int64_t rows, int64_t columns) {
    return tn_exprs_from_ints(c, TN_INTS(c, rows, columns));
}

/* No two are alike. */
static tn_node *weights(tn_ctx *c, int64_t rows, int64_t columns) {
    float *data = TN_NEW(c, float, (rows * columns));
    for (int64_t i = 0; i < rows * columns; i++) data[i] = (float)(c->graph->nodes.len + i);
    return tn_constant(c, TN_F32, shape_of(c, rows, columns), data);
}

static tn_node *dense(tn_ctx *c, tn_node *x) { return tn_matmul(c, x, weights(c, WIDTH, WIDTH)); }

static tn_node *deep(tn_ctx *c, tn_node *x, int layers) {
    for (int i = 0; i < layers; i++) x = tn_map2(c, TN_ADD, x, tn_map1(c, TN_ABS, dense(c, x)));
    return x;
}

/* Every branch is alive until the sum of them all is known. */
static tn_node *wide(tn_ctx *c, tn_node *x, int layers) {
    tn_nodes branches = {0};
    for (int i = 0; i < layers; i++) TN_PUSH(c, branches, dense(c, x));
    TN_EACH (branch, branches) x = tn_map2(c, TN_ADD, x, branch);
    TN_EACH (branch, branches) x = tn_map2(c, TN_MAX, x, branch);
    return x;
}

static tn_node *joined(tn_ctx *c, tn_node *x, int layers) {
    tn_nodes parts = {0};
    for (int i = 0; i < layers; i++) TN_PUSH(c, parts, dense(c, x));
    return tn_concat(c, parts, 0);
}

/* As an unrolled Gemm has it, with the same weights transposed anew each time. */
static tn_node *tied(tn_ctx *c, tn_node *x, int layers) {
    tn_node *shared = weights(c, WIDTH, WIDTH);
    for (int i = 0; i < layers; i++) x = tn_matmul(c, x, tn_transpose(c, shared, TN_INTS(c, 1, 0)));
    return x;
}

static tn_node *rescaled(tn_ctx *c, tn_node *x, int layers) {
    x = tn_matmul(c, x, weights(c, WIDTH, 4096));
    for (int i = 0; i < layers; i++) x = tn_map2(c, TN_MUL, x, tn_scalar(c, TN_F32, i % 2 ? 0.25 : 4));
    return x;
}

typedef struct {
    tn_node *(*build)(tn_ctx *c, tn_node *x, int layers);
    const char *target;
    int layers;
    uint64_t arena_bytes, weight_bytes, code_bytes; /* the code leaves out the rows of tables */
} trial;

static uint64_t bytes_of_statements(const char *text) {
    uint64_t bytes = 0;
    for (size_t length; *text; text += length + (text[length] != 0)) {
        length = strcspn(text, "\n");
        if (strspn(text, " ,0123456789") < length) bytes += length;
    }
    return bytes;
}

static void compile(tn_ctx *c, void *argument) {
    trial *t = argument;
    bool is_exported = strcmp(t->target, "c") == 0;
    tn_settings settings = {(is_exported ? tn_parse_exported_target : tn_parse_target)(c, t->target), true};
    tn_begin_graph(c);
    tn_node *y = t->build(c, tn_input(c, "x", TN_F32, shape_of(c, 4, WIDTH)), t->layers);
    tn_compiled compiled = tn_compile_graph(c, finish_graph(c, TN_NODES(c, y)), &settings);
    tn_units units = settings.target.cpu && !is_exported ? tn_print_units(c, &compiled, &settings) : (tn_units){0};
    TN_EACH (unit, units) t->code_bytes += bytes_of_statements(unit.text);
    t->weight_bytes = (uint64_t)compiled.memory.weight_bytes;
    t->arena_bytes = tn_arena_bytes(c);
}

static trial measure(tn_ctx *c, trial t) {
    tn_work_apart(c, compile, NULL, &t);
    return t;
}

SANDBOXED(further_layers_cost_little_memory_and_no_code) {
    enum { MAX_FOR_A_LAYER = 48 << 10 };
    const trial trials[] = {{deep, "cpu"}, {wide, "cpu"}, {joined, "cpu"}, {deep, "opencl"}, {joined, "opencl"}};
    for (int i = 0; i < TN_COUNT(trials); i++) {
        trial few = measure(c, (trial){trials[i].build, trials[i].target, LAYERS});
        trial many = measure(c, (trial){trials[i].build, trials[i].target, 3 * LAYERS});
        assert_in_range((many.arena_bytes - few.arena_bytes) / (2 * (uint64_t)LAYERS), 1, MAX_FOR_A_LAYER);
        assert_in_range(many.code_bytes, 1, few.code_bytes + few.code_bytes / 10);
    }
}

SANDBOXED(the_interpreter_and_export_take_memory_in_proportion) {
    const trial trials[] = {{wide, "interp"}, {wide, "c"}};
    for (int i = 0; i < TN_COUNT(trials); i++) {
        trial few = measure(c, (trial){trials[i].build, trials[i].target, LAYERS / 2});
        trial many = measure(c, (trial){trials[i].build, trials[i].target, 2 * LAYERS});
        assert_in_range(many.arena_bytes, few.arena_bytes, 9 * few.arena_bytes / 2);
    }
}

SANDBOXED(tied_weights_are_stored_once) {
    assert_int_equal(measure(c, (trial){tied, "cpu", 100}).weight_bytes,
                     measure(c, (trial){tied, "cpu", 1}).weight_bytes);
}

SANDBOXED(a_long_chain_of_scales_does_not_copy_the_weights_for_each) {
    trial few = measure(c, (trial){rescaled, "interp", 200}), many = measure(c, (trial){rescaled, "interp", 800});
    assert_in_range(many.arena_bytes, few.arena_bytes, 3 * few.arena_bytes / 2);
}

static tn_live_ranges random_live_ranges(tn_ctx *c, uint64_t seed, int count, int longest) {
    tn_live_ranges live_ranges = {0};
    for (int i = 0; i < count; i++) {
        int first = (int)draw(&seed, count);
        tn_live_range live_range = {tn_new_buffer(c, TN_BUFFER_TEMPORARY, TN_I8, NULL), first,
                                    first + (int)draw(&seed, longest), .size = draw(&seed, 9)};
        TN_PUSH(c, live_ranges, tn_copy(c, &live_range, sizeof live_range));
    }
    return live_ranges;
}

SANDBOXED(packed_tensors_never_meet_and_waste_little) {
    enum { COUNT = 3000 };
    for (int longest = 3; longest <= COUNT; longest *= 10) {
        tn_live_ranges live_ranges = random_live_ranges(c, (uint64_t)longest, COUNT, longest);
        int64_t total = tn_pack_live_ranges(c, live_ranges), fullest = 0, meetings = 0;
        TN_EACH (a, live_ranges) {
            int64_t alive = 0;
            TN_EACH (b, live_ranges) {
                if (b->first > a->first || b->last < a->first) continue;
                alive += b->size;
                meetings += a != b && tn_imax(a->offset, b->offset) < tn_imin(a->offset + a->size, b->offset + b->size);
            }
            assert_in_range(a->offset, 0, total - a->size);
            fullest = tn_imax(fullest, alive);
        }
        assert_int_equal(meetings, 0);
        assert_in_range(total, fullest, 3 * fullest / 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(further_layers_cost_little_memory_and_no_code),
        SANDBOXED_TEST(the_interpreter_and_export_take_memory_in_proportion),
        SANDBOXED_TEST(tied_weights_are_stored_once),
        SANDBOXED_TEST(a_long_chain_of_scales_does_not_copy_the_weights_for_each),
        SANDBOXED_TEST(packed_tensors_never_meet_and_waste_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
