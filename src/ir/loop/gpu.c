#include "ir/loop/gpu.h"

#include "runtime/abi.h"
#include "support/text.h"

static tn_exprs new_words(tn_ctx *c, int count) {
    tn_exprs words = {0};
    while (words.len < count) TN_PUSH(c, words, tn_variable(c, "w", tn_int(c, TN_U32, 0)));
    return words;
}

static void emit_intrinsic(tn_ctx *c, const char *name, tn_stmt s) {
    s.shape = tn_exprs_of(c, s.shape.v, s.shape.len); /* The caller may change its own list. */
    s.kind = TN_STMT_INTRINSIC;
    s.intrinsic = name;
    tn_emit(c, s);
}

void tn_emit_collective(tn_ctx *c, const char *name, tn_exprs results, tn_exprs operands) {
    emit_intrinsic(
        c, name,
        (tn_stmt){.shape = tn_exprs_join(c, results, operands), .results = results.len, .is_collective = true});
}

/* ---- Exchanges between threads */

static tn_expr *shuffle_xor(tn_ctx *c, tn_expr *value, int mask) {
    static const char *const names[] = {[TN_SHUFFLES_NATIVE] = "shuffle_xor",
                                        [TN_SHUFFLES_KHR] = "shuffle_xor_khr",
                                        [TN_SHUFFLES_INTEL] = "shuffle_xor_intel"};
    tn_exprs word = new_words(c, 1);
    tn_emit_collective(c, names[c->gpu->shuffles], word,
                       TN_EXPRS(c, tn_bitcast(c, TN_U32, value), tn_int(c, TN_U32, mask)));
    return tn_bitcast(c, value->dtype, word.v[0]);
}

static tn_expr *reduce_parts(tn_ctx *c, tn_opcode combine, tn_buffer *parts, tn_expr *first, int count, int64_t step) {
    tn_expr *total = tn_variable(c, "total", tn_load(c, parts, first));
    tn_expr *nth = tn_plus(c, tn_for(c, "i", tn_index(c, count - 1)), 1);
    tn_assign(c, total, tn_binary(c, combine, total, tn_load(c, parts, tn_add(c, first, tn_times(c, nth, step)))));
    tn_end(c);
    return total;
}

/* Barriers cost more than additions, so this takes at most two stages, and not a full tree. */
static tn_exprs reduce_in_shared(tn_ctx *c, tn_opcode combine, tn_exprs values, int width, int stride) {
    enum { SECOND_STAGE = 16 };
    tn_grid grid = tn_current_grid(c);
    tn_expr *rank = tn_mod(c, tn_floor_div(c, grid.thread, tn_index(c, stride)), tn_index(c, width));
    tn_buffers parts = {0};
    TN_EACH (value, values) {
        TN_PUSH(c, parts, tn_shared(c, value->dtype, grid.size));
        tn_store(c, parts.v[value_at], grid.thread, value);
    }
    tn_barrier(c);
    if (width > SECOND_STAGE) {
        tn_if(c, tn_lt(c, rank, tn_index(c, SECOND_STAGE)));
        TN_EACH (own, parts)
            tn_store(c, own, grid.thread,
                     reduce_parts(c, combine, own, grid.thread, width / SECOND_STAGE, (int64_t)SECOND_STAGE * stride));
        tn_end(c);
        tn_barrier(c);
    }
    tn_expr *leader = tn_sub(c, grid.thread, tn_times(c, rank, stride));
    tn_exprs totals = {0};
    TN_EACH (own, parts)
        TN_PUSH(c, totals, reduce_parts(c, combine, own, leader, (int)tn_imin(width, SECOND_STAGE), stride));
    if (tn_is_in_loop(c)) tn_barrier(c); /* The next iteration overwrites the parts. */
    return totals;
}

tn_exprs tn_team_reduce(tn_ctx *c, tn_opcode combine, tn_exprs values, int width, int stride) {
    int subgroup = tn_current_grid(c).size < c->gpu->subgroup_size ? 0 : c->gpu->subgroup_size;
    tn_exprs totals = {0};
    TN_EACH (value, values) {
        if (tn_dtypes[value->dtype].bytes != 4) subgroup = 0;
        TN_PUSH(c, totals, tn_let(c, "total", value));
    }
    for (; width > 1 && stride < subgroup; width /= 2, stride *= 2)
        TN_EACH (total, totals)
            totals.v[total_at] = tn_let(c, "total", tn_binary(c, combine, total, shuffle_xor(c, total, stride)));
    return width > 1 ? reduce_in_shared(c, combine, totals, width, stride) : totals;
}

/* ---- Communication between groups */

tn_buffer *tn_zeroed_counters(tn_ctx *c) {
    return tn_new_buffer(c, TN_BUFFER_COUNTERS, TN_I32, tn_index(c, TN_DEVICE_COUNTERS));
}

tn_expr *tn_atomic_add(tn_ctx *c, tn_buffer *buffer, tn_expr *index, tn_expr *value) {
    tn_expr *old = tn_variable(c, "old", tn_like(c, value, 0));
    emit_intrinsic(c, "add_atomically",
                   (tn_stmt){.buffer = buffer, .index = index, .shape = TN_EXPRS(c, old, value), .results = 1});
    return old;
}

void tn_device_fence(tn_ctx *c) { emit_intrinsic(c, "device_fence", (tn_stmt){0}); }

/* ---- Vector accesses */

static const char *space_of(const tn_buffer *buffer) { return buffer->kind == TN_BUFFER_SHARED ? "shared" : "global"; }

tn_exprs tn_load_as_words(tn_ctx *c, tn_buffer *buffer, tn_expr *index, int words, tn_expr *condition,
                          tn_load_policy policy) {
    const char *how = policy == TN_LOAD_COHERENT ? "coherent" : space_of(buffer);
    tn_exprs results = new_words(c, words);
    tn_if(c, condition ? condition : tn_bool(c, true));
    emit_intrinsic(c, tn_format(c, "load%d_%s", words, how),
                   (tn_stmt){.value = tn_load(c, buffer, index), .shape = results, .results = words});
    tn_end(c);
    return results;
}

void tn_store_words(tn_ctx *c, tn_buffer *buffer, tn_expr *index, tn_exprs words) {
    emit_intrinsic(c, tn_format(c, "store%d_%s", words.len, space_of(buffer)),
                   (tn_stmt){.buffer = buffer, .index = index, .shape = words});
}

static tn_expr *shifted(tn_ctx *c, tn_opcode shift, tn_expr *a, int bits) {
    return bits ? tn_binary(c, shift, a, tn_int(c, a->dtype, bits)) : a;
}

tn_exprs tn_unpack_words(tn_ctx *c, tn_dtype dtype, tn_exprs words) {
    int bits = 8 * tn_dtypes[dtype].bytes;
    tn_exprs elements = {0};
    for (int at = 0; at < 32 * words.len; at += bits) {
        tn_expr *field = tn_cast(c, tn_bits_type(dtype), shifted(c, TN_SHIFT_RIGHT, words.v[at / 32], at % 32));
        if (bits == 64)
            field = tn_or(c, field, shifted(c, TN_SHIFT_LEFT, tn_cast(c, TN_U64, words.v[at / 32 + 1]), 32));
        TN_PUSH(c, elements, tn_bitcast(c, dtype, field));
    }
    return elements;
}

static bool rounds_float32(const tn_expr *e) { return e->op == TN_CAST && e->arg[0]->dtype == TN_F32; }

/* If two elements are rounded to a 16-bit float that the device converts in pairs, returns their word. */
static tn_expr *rounded_pair(tn_ctx *c, tn_expr *const *pair) {
    static const tn_native_info float16 = {"round_to_half2"}, bfloat16 = {"round_to_bfloat2"};
    tn_dtype dtype = pair[0]->dtype;
    if (dtype != TN_F16 && !(dtype == TN_BF16 && c->gpu->has_bfloat16)) return NULL;
    if (!rounds_float32(pair[0]) || !rounds_float32(pair[1])) return NULL;
    tn_exprs floats = TN_EXPRS(c, pair[0]->arg[0], pair[1]->arg[0], tn_int(c, TN_U32, 0));
    return tn_native(c, dtype == TN_F16 ? &float16 : &bfloat16, floats); /* The last operand only gives the type. */
}

static tn_expr *word_of(tn_ctx *c, tn_expr *const *elements, int bits) {
    tn_expr *word = bits == 16 ? rounded_pair(c, elements) : NULL;
    if (word) return word;
    for (int i = 0; i < 32 / bits; i++) {
        tn_expr *field = tn_cast(c, TN_U32, tn_bitcast(c, tn_bits_type(elements[i]->dtype), elements[i]));
        word = i ? tn_or(c, word, shifted(c, TN_SHIFT_LEFT, field, i * bits)) : field;
    }
    return word;
}

tn_exprs tn_pack_words(tn_ctx *c, tn_exprs elements) {
    int bits = 8 * tn_dtypes[elements.v[0]->dtype].bytes;
    tn_exprs words = {0};
    for (int at = 0; at < bits * elements.len; at += 32) {
        tn_expr *const *first = elements.v + at / bits;
        TN_PUSH(c, words,
                bits == 64 ? tn_cast(c, TN_U32, shifted(c, TN_SHIFT_RIGHT, tn_bitcast(c, TN_U64, *first), at % 64))
                           : word_of(c, first, bits));
    }
    return words;
}

tn_exprs tn_load_vector(tn_ctx *c, tn_buffer *buffer, tn_expr *index, int count, tn_expr *condition,
                        tn_load_policy policy) {
    int words = count * tn_dtypes[buffer->dtype].bytes / 4;
    return tn_unpack_words(c, buffer->dtype, tn_load_as_words(c, buffer, index, words, condition, policy));
}

void tn_store_as_words(tn_ctx *c, tn_buffer *buffer, tn_expr *index, tn_exprs elements) {
    tn_store_words(c, buffer, index, tn_pack_words(c, elements));
}

void tn_prefetch_line(tn_ctx *c, tn_buffer *buffer, tn_expr *index) {
    if (c->gpu->has_cache_hints) emit_intrinsic(c, "prefetch_line", (tn_stmt){.value = tn_load(c, buffer, index)});
}

/* ---- Asynchronous copies, and ldmatrix */

/* Even a copy that reads nothing is given an address within its buffer. */
void tn_copy_async(tn_ctx *c, tn_buffer *to, tn_expr *to_index, tn_buffer *from, tn_expr *from_index, int bytes,
                   tn_expr *condition) {
    condition = condition ? tn_let(c, "is_read", condition) : tn_bool(c, true);
    tn_expr *read = tn_select(c, condition, tn_int(c, TN_I32, bytes), tn_int(c, TN_I32, 0));
    tn_expr *source = tn_load(c, from, tn_when(c, condition, from_index, tn_index(c, 0)));
    emit_intrinsic(c, tn_format(c, "copy%d_async", bytes),
                   (tn_stmt){.buffer = to, .index = to_index, .value = source, .shape = TN_EXPRS(c, read)});
}

void tn_commit_copies(tn_ctx *c) { emit_intrinsic(c, "commit_copies", (tn_stmt){0}); }

void tn_wait_for_copies(tn_ctx *c, int pending) {
    emit_intrinsic(c, "wait_for_copies", (tn_stmt){.shape = TN_EXPRS(c, tn_int(c, TN_I32, pending))});
}

tn_exprs tn_load_matrices(tn_ctx *c, tn_buffer *shared, tn_expr *index, int count, bool transposes) {
    tn_exprs words = new_words(c, count);
    emit_intrinsic(
        c, tn_format(c, "load%d_matrices%s", count, transposes ? "_transposed" : ""),
        (tn_stmt){.value = tn_load(c, shared, index), .shape = words, .results = count, .is_collective = true});
    return words;
}

/* ---- Arithmetic */

tn_expr *tn_half2_sub(tn_ctx *c, tn_expr *a, tn_expr *b) {
    static const tn_native_info info = {"sub_half2"};
    return tn_native(c, &info, TN_EXPRS(c, a, b));
}

tn_expr *tn_half2_fma(tn_ctx *c, tn_expr *a, tn_expr *b, tn_expr *addend) {
    static const tn_native_info info = {"fma_half2"};
    return tn_native(c, &info, TN_EXPRS(c, a, b, addend));
}

tn_expr *tn_fast_exp2(tn_ctx *c, tn_expr *x) {
    static const tn_native_info info = {"fast_exp2"};
    return tn_native(c, &info, TN_EXPRS(c, x));
}
