/* Reads a program's graphs. Names are resolved here, and blocks such as torch.no_grad's are inlined. */
#include "import/pytorch/json.h"

#ifdef TN_HAVE_CJSON
#include <inttypes.h>
#include <string.h>

#include "import/pytorch/rule.h"
#include "ir/graph/limits.h"

typedef struct {
    tn_pt_model *model;
    const tn_rule_index *rules;
    int64_t nodes;
} parser;

/* The names of one graph in the file. */
typedef struct {
    parser *p;
    tn_pt_graph *graph; /* which gets its nodes */
    int depth;
    tn_map value_named, tensor_named, integer_named;
} block;

static bool is(const cJSON *choice, const char *kinds) { return tn_word_position(kinds, choice->string) >= 0; }

static tn_map index_members(tn_ctx *c, const cJSON *object) {
    tn_map named = {0};
    TN_PT_EACH (member, cJSON_IsObject(object) ? object : NULL) tn_map_put_string(c, &named, member->string, member);
    return named;
}

static tn_pt_value *look_up(tn_ctx *c, const block *b, const char *name) {
    tn_pt_value *value = tn_map_get_string(&b->value_named, name);
    if (!value) tn_pt_fail_damaged(c, tn_format(c, "it reads '%.60s', which nothing before it defines", name));
    return value;
}

static void give_name(tn_ctx *c, block *b, const char *name, tn_pt_value *value) {
    tn_map_put_string(c, &b->value_named, name, value);
    if (b->graph == b->p->model->graph) tn_map_put_string(c, &b->p->model->value_named, name, value);
}

static tn_pt_value *define(tn_ctx *c, block *b, const char *name, bool is_tensor) {
    tn_pt_value *value = TN_NEW(c, tn_pt_value, 1);
    const cJSON *known = tn_map_get_string(is_tensor ? &b->tensor_named : &b->integer_named, name);
    if (is_tensor && !known) tn_pt_fail_damaged(c, tn_format(c, "nothing gives the type of '%.60s'", name));
    *value = (tn_pt_value){name, b->p->model->value_count++, is_tensor ? tn_pt_json_meta(c, known) : NULL,
                           known && !is_tensor ? tn_pt_json_size(c, known) : (tn_pt_size){NULL, -1}, .storage = value};
    give_name(c, b, name, value);
    return value;
}

/* ---- Arguments */

typedef struct {
    const char *name; /* NULL for anything but a tensor or a symbolic number */
    bool is_tensor;
} reference;

static reference reference_in(tn_ctx *c, const cJSON *choice) {
    if (is(choice, "as_tensor")) return (reference){tn_pt_json_text(c, tn_pt_field(c, choice, "name")), true};
    const cJSON *name = is(choice, "as_sym_int as_sym_float as_sym_bool") ? tn_pt_member(choice, "as_name") : NULL;
    return (reference){name ? tn_pt_json_text(c, name) : NULL};
}

/* Returns the kind of a list's items, or NULL if it is not a list. */
static const char *item_kind(const cJSON *choice) {
    static const char *const lists[][2] = {{"as_tensors", "as_tensor"},
                                           {"as_ints", "as_int"},
                                           {"as_floats", "as_float"},
                                           {"as_bools", "as_bool"},
                                           {"as_strings", "as_string"},
                                           {"as_sym_ints", "as_sym_int"},
                                           {"as_sym_floats", "as_sym_float"},
                                           {"as_sym_bools", "as_sym_bool"},
                                           {"as_int_lists", "as_ints"},
                                           {"as_nested_tensors", "as_tensors"},
                                           {"as_optional_tensors", "as_optional_tensor"}};
    for (int i = 0; i < TN_COUNT(lists); i++)
        if (strcmp(choice->string, lists[i][0]) == 0) return lists[i][1];
    return NULL;
}

/* A list's items do not say their kind, so this makes one look like a member of a union. */
static cJSON as_kind(const cJSON *item, const char *kind) {
    cJSON choice = *item;
    choice.string = (char *)kind;
    return choice;
}

static tn_pt_args read_graph(tn_ctx *c, parser *p, tn_pt_graph *into, const cJSON *json, int depth,
                             const tn_pt_args *given);

static tn_pt_arg read_arg(tn_ctx *c, block *b, const cJSON *choice) {
    reference named = reference_in(c, choice);
    if (named.name) {
        tn_pt_value *value = look_up(c, b, named.name);
        return (tn_pt_arg){TN_PT_VALUE, .value = value};
    }
    if (is(choice, "as_sym_int as_sym_float as_sym_bool as_optional_tensor"))
        return read_arg(c, b, tn_pt_choice(c, choice));
    if (is(choice, "as_none")) return (tn_pt_arg){TN_PT_NONE};
    if (is(choice, "as_bool")) return (tn_pt_arg){TN_PT_LITERAL, .dtype = TN_BOOL, .number.i = cJSON_IsTrue(choice)};
    if (is(choice, "as_int")) return (tn_pt_arg){TN_PT_LITERAL, .dtype = TN_I64, .number.i = tn_pt_json_int(c, choice)};
    if (is(choice, "as_float"))
        return (tn_pt_arg){TN_PT_LITERAL, .dtype = TN_F64, .number.f = tn_pt_json_real(c, choice)};
    if (is(choice, "as_scalar_type")) return (tn_pt_arg){TN_PT_TYPE, .number.i = tn_pt_json_int(c, choice)};
    if (is(choice, "as_string")) return (tn_pt_arg){TN_PT_STRING, .text = tn_pt_json_text(c, choice)};
    if (is(choice, "as_complex")) {
        tn_pt_arg number = {TN_PT_IMAGINARY};
        for (int i = 0; i < 2; i++) {
            cJSON part = as_kind(tn_pt_field(c, choice, i ? "imag" : "real"), "as_float");
            TN_PUSH(c, number.items, read_arg(c, b, &part));
        }
        return number;
    }
    if (is(choice, "as_graph")) {
        tn_pt_graph *body = TN_NEW(c, tn_pt_graph, 1);
        body->outputs = read_graph(c, b->p, body, tn_pt_field(c, choice, "graph"), b->depth + 1, NULL);
        return (tn_pt_arg){TN_PT_GRAPH, .graph = body};
    }
    const char *kind = item_kind(choice);
    tn_pt_arg list = {kind ? TN_PT_LIST : TN_PT_OTHER};
    TN_PT_EACH (item, kind ? choice : NULL) {
        cJSON member = as_kind(item, kind);
        TN_PUSH(c, list.items, read_arg(c, b, &member));
    }
    return list;
}

static void add_reads(tn_ctx *c, tn_pt_node *node, tn_pt_arg arg) {
    if (arg.value) TN_PUSH(c, node->reads, arg.value);
    TN_EACH (item, arg.items) add_reads(c, node, item);
}

/* ---- Nodes */

typedef TN_LIST(reference) references;

static references read_results(tn_ctx *c, const cJSON *node) {
    references results = {0};
    const cJSON *outputs = tn_pt_field(c, node, "outputs");
    TN_PT_EACH (output, outputs) {
        const cJSON *choice = tn_pt_choice(c, output);
        const char *kind = item_kind(choice);
        if (!kind) TN_PUSH(c, results, reference_in(c, choice));
        TN_PT_EACH (item, kind ? choice : NULL) {
            cJSON member = as_kind(item, kind);
            TN_PUSH(c, results, reference_in(c, &member));
        }
    }
    return results;
}

/* Each of the stack's entries is "key,path,class", and the last is the innermost module. */
static const char *layer_name(tn_ctx *c, const cJSON *node, references results) {
    const cJSON *own = tn_pt_member(node, "name"),
                *stack = tn_pt_member(tn_pt_member(node, "metadata"), "nn_module_stack");
    const char *name = own ? tn_pt_json_text(c, own) : results.len && results.v[0].name ? results.v[0].name : "";
    const char *entries = stack ? tn_pt_json_text(c, stack) : "", *path = strchr(strrchr(entries, ';') ?: entries, ',');
    int length = path ? (int)strcspn(++path, ",") : 0;
    return length && !strstr(path, "_empty_nn_module_stack") ? tn_format(c, "%.*s/%s", length, path, name) : name;
}

/* The tensors in such a block already have the types that autocast gives them. */
static void inline_block(tn_ctx *c, block *b, const cJSON *inputs, references results) {
    const cJSON *body = NULL;
    tn_pt_args given = {0};
    TN_PT_EACH (input, inputs) {
        const cJSON *choice = tn_pt_choice(c, tn_pt_field(c, input, "arg"));
        if (is(choice, "as_graph")) body = choice;
        else if (body && !is(choice, "as_string")) TN_PUSH(c, given, read_arg(c, b, choice));
    }
    tn_pt_args outputs = read_graph(c, b->p, b->graph, tn_pt_field(c, body, "graph"), b->depth + 1, &given);
    TN_EACH (result, results) {
        if (!result.name) continue;
        if (result_at >= outputs.len || !outputs.v[result_at].value)
            tn_pt_fail_damaged(c, "a block has fewer results than its node");
        give_name(c, b, result.name, outputs.v[result_at].value);
    }
}

static void read_node(tn_ctx *c, block *b, const cJSON *json) {
    static const char blocks[] = "torch.ops.higher_order.wrap_with_set_grad_enabled "
                                 "torch.ops.higher_order.wrap_with_autocast torch.ops.higher_order.invoke_subgraph";
    tn_count_nodes(c, &b->p->nodes, 1);
    references results = read_results(c, json);
    const char *target = tn_pt_json_text(c, tn_pt_field(c, json, "target"));
    const cJSON *inputs = tn_pt_field(c, json, "inputs");
    if (tn_word_position(blocks, target) >= 0) {
        inline_block(c, b, inputs, results);
        return;
    }
    tn_pt_node *node = tn_copy(c, &(tn_pt_node){layer_name(c, json, results)}, sizeof *node);
    tn_push_context(c, "node '%s'", node->name);
    TN_PT_EACH (input, inputs) {
        tn_pt_arg arg = read_arg(c, b, tn_pt_choice(c, tn_pt_field(c, input, "arg")));
        arg.name = tn_pt_json_text(c, tn_pt_field(c, input, "name"));
        TN_PUSH(c, node->args, arg);
        add_reads(c, node, arg);
    }
    TN_EACH (result, results)
        TN_PUSH(c, node->results, result.name ? define(c, b, result.name, result.is_tensor) : NULL);
    tn_pt_choose_rule(c, b->p->rules, node, target);
    if (node->written) node->written->storage->is_mutated = true;
    TN_EACH (result, node->results) {
        if (!result) continue;
        result->producer = node;
        if (node->written || node->is_view) result->storage = (node->written ?: node->args.v[0].value)->storage;
    }
    tn_pop_context(c);
    TN_PUSH(c, b->graph->nodes, node);
}

/* Adds a graph's nodes to `into`, and returns its outputs. A block that is inlined has its inputs given. */
static tn_pt_args read_graph(tn_ctx *c, parser *p, tn_pt_graph *into, const cJSON *json, int depth,
                             const tn_pt_args *given) {
    if (depth > TN_PT_DEEPEST)
        tn_fail(c, TN_UNSUPPORTED, "loops, branches and blocks are nested more than %d deep", TN_PT_DEEPEST);
    block b = {p, into, depth, .tensor_named = index_members(c, tn_pt_field(c, json, "tensor_values")),
               .integer_named = index_members(c, tn_pt_member(json, "sym_int_values"))};
    const cJSON *inputs = tn_pt_field(c, json, "inputs"), *nodes = tn_pt_field(c, json, "nodes");
    int nth = 0;
    TN_PT_EACH (input, inputs) {
        reference named = reference_in(c, tn_pt_choice(c, input));
        if (!given) TN_PUSH(c, into->inputs, named.name ? define(c, &b, named.name, named.is_tensor) : NULL);
        else if (named.name && nth < given->len) tn_map_put_string(c, &b.value_named, named.name, given->v[nth].value);
        nth++;
    }
    TN_PT_EACH (node, nodes) read_node(c, &b, node);
    tn_pt_args results = {0};
    const cJSON *outputs = tn_pt_field(c, json, "outputs");
    TN_PT_EACH (output, outputs) TN_PUSH(c, results, read_arg(c, &b, tn_pt_choice(c, output)));
    return results;
}

/* ---- The program */

static void check_schema(tn_ctx *c, const cJSON *version, const char *writer) {
    int64_t major = tn_pt_json_int(c, tn_pt_field(c, version, "major"));
    int64_t minor = tn_pt_json_int(c, tn_pt_field(c, version, "minor"));
    bool is_newer = major > TN_PT_SCHEMA_MAJOR || (major == TN_PT_SCHEMA_MAJOR && minor > TN_PT_SCHEMA_MINOR);
    if (is_newer || major < TN_PT_SCHEMA_MAJOR)
        tn_fail(c, TN_UNSUPPORTED,
                "PyTorch %.40s saved this in schema %" PRId64 ".%" PRId64 ", and Tenon reads %d.0 to %d.%d; %s", writer,
                major, minor, TN_PT_SCHEMA_MAJOR, TN_PT_SCHEMA_MAJOR, TN_PT_SCHEMA_MINOR,
                is_newer ? "upgrade Tenon, export the model with PyTorch 2.16, or give torch.export.load's result to "
                           "tenon.compile"
                         : "export the model again, with PyTorch 2.9 or later");
}

static void read_ranges(tn_ctx *c, tn_pt_model *model, const cJSON *ranges) {
    TN_PT_EACH (range, cJSON_IsObject(ranges) ? ranges : NULL) {
        const cJSON *lo = tn_pt_member(range, "min_val"), *hi = tn_pt_member(range, "max_val");
        tn_pt_range read = {lo ? tn_pt_json_int(c, lo) : INT64_MIN, hi ? tn_pt_json_int(c, hi) : INT64_MAX};
        tn_map_put_string(c, &model->range_of, range->string, tn_copy(c, &read, sizeof read));
    }
}

tn_pt_model *tn_pt_parse(tn_ctx *c, const tn_pt_archive *archive, const tn_rule_index *rules) {
    const cJSON *json = tn_pt_read_json(c, archive->program), *writer = tn_pt_member(json, "torch_version");
    tn_pt_model *model = TN_NEW(c, tn_pt_model, 1);
    *model = (tn_pt_model){writer ? tn_pt_json_text(c, writer) : "2", TN_NEW(c, tn_pt_graph, 1)};
    check_schema(c, tn_pt_field(c, json, "schema_version"), model->torch_version);
    const cJSON *module = tn_pt_field(c, json, "graph_module"), *guards = tn_pt_member(json, "guards_code");
    model->graph->outputs =
        read_graph(c, &(parser){model, rules}, model->graph, tn_pt_field(c, module, "graph"), 0, NULL);
    tn_pt_read_signature(c, model, module, archive);
    read_ranges(c, model, tn_pt_member(json, "range_constraints"));
    TN_PT_EACH (guard, guards) TN_PUSH(c, model->guards, tn_pt_json_text(c, guard));
    return model;
}

#else

tn_pt_model *tn_pt_parse(tn_ctx *c, const tn_pt_archive *archive, const tn_rule_index *rules) {
    (void)archive, (void)rules;
    tn_fail(c, TN_UNSUPPORTED,
            "this is a PyTorch program, but Tenon was built without cJSON; install libcjson-dev, and build it again");
}

#endif
