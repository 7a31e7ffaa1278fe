/* Reads a symbol file. A node's attributes are under "param" until MXNet 0.8, "attr" until 0.12, and "attrs" since. */
#include <string.h>

#include "import/common/user_operators.h"
#include "import/mxnet/rule.h"

static tn_bytes without_byte_order_mark(tn_bytes bytes) {
    bool has_mark = bytes.size >= 3 && memcmp(bytes.data, "\xef\xbb\xbf", 3) == 0;
    return has_mark ? (tn_bytes){bytes.data + 3, bytes.size - 3} : bytes;
}

static bool skip(tn_bytes *rest, const char *token) {
    while (rest->size && *rest->data <= ' ') *rest = (tn_bytes){rest->data + 1, rest->size - 1};
    size_t length = strlen(token);
    if (rest->size < length || memcmp(rest->data, token, length) != 0) return false;
    *rest = (tn_bytes){rest->data + length, rest->size - length};
    return true;
}

/* MXNet writes "nodes" first, but a tool that edits the file may put the keys in any order. */
bool tn_mx_is_symbol(tn_bytes bytes) {
    static const char own_key[] = "\"arg_nodes\"";
    bytes = without_byte_order_mark(bytes);
    return skip(&bytes, "{") && (skip(&bytes, "\"nodes\"") || memmem(bytes.data, bytes.size, own_key, strlen(own_key)));
}

#ifdef TN_HAVE_CJSON
#include <cJSON.h>

enum { DEEPEST = 8 };

static _Noreturn void fail_damaged(tn_ctx *c, const char *what) {
    tn_fail(c, TN_BAD_MODEL, "%s; the symbol file is damaged, so download or export it again", what);
}

static const cJSON *member(const cJSON *object, const char *key) {
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

/* These give the first item, or NULL if there is none. */
static const cJSON *items_of(const cJSON *list) { return cJSON_IsArray(list) ? list->child : NULL; }

static const cJSON *required_items(tn_ctx *c, const cJSON *object, const char *key) {
    if (!cJSON_IsArray(member(object, key))) fail_damaged(c, tn_format(c, "it has no list of \"%s\"", key));
    return items_of(member(object, key));
}

static const char *required_text(tn_ctx *c, const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(member(object, key));
    if (!text) fail_damaged(c, tn_format(c, "it has no \"%s\"", key));
    return tn_format(c, "%s", text);
}

/* An item as a whole number. The result is negative if it is negative, or anything else. */
static int count_in(const cJSON *item) {
    return cJSON_IsNumber(item) && item->valuedouble == item->valueint ? item->valueint : -1;
}

/* `listed` has the nodes by their numbers in the file. */
static tn_mx_tensors read_tensors(tn_ctx *c, const cJSON *object, const char *key, tn_mx_nodes listed) {
    tn_mx_tensors tensors = {0};
    for (const cJSON *entry = required_items(c, object, key); entry; entry = entry->next) {
        const cJSON *first = items_of(entry);
        int node = count_in(first), index = first ? count_in(first->next) : -1;
        if (node < 0 || index < 0) fail_damaged(c, tn_format(c, "one of its \"%s\" is not [node, output]", key));
        if (node >= listed.len)
            fail_damaged(c,
                         tn_format(c, "one of its \"%s\" is node %d, but only %d come before", key, node, listed.len));
        if (index > 0 && !listed.v[node]->op)
            fail_damaged(c, tn_format(c, "it reads output %d of the variable '%s'", index, listed.v[node]->name));
        TN_PUSH(c, tensors, (tn_mx_tensor){listed.v[node], index});
    }
    return tensors;
}

static void read_attributes(tn_ctx *c, tn_mx_node *node, const cJSON *object) {
    if (object && !cJSON_IsObject(object)) fail_damaged(c, "its attributes are not an object");
    for (const cJSON *item = object ? object->child : NULL; item; item = item->next) {
        if (!cJSON_IsString(item))
            tn_fail(c, TN_BAD_MODEL, "its attribute '%s' is not a string; put its value in quotes", item->string);
        const char *text = tn_format(c, "%s", item->valuestring);
        tn_attr attr = {tn_format(c, "%s", item->string), strcmp(text, "None") == 0 ? TN_ATTR_NONE : TN_ATTR_OTHER,
                        .bytes = {(const uint8_t *)text, strlen(text)}};
        TN_PUSH(c, node->attributes, tn_copy(c, &attr, sizeof attr));
    }
}

typedef struct {
    tn_mx_graph *graph;
    const tn_rule_index *rules;
    int depth;
    tn_map variable_of;
} reader;

/* In the main graph, variables with the same name are the same variable. A body's are told apart by their order. */
static tn_mx_node *add_node(tn_ctx *c, reader *r, tn_mx_node node) {
    tn_mx_node *added = node.op || r->depth ? NULL : tn_map_get_string(&r->variable_of, node.name);
    if (added) return added;
    node.id = r->graph->nodes.len;
    added = tn_copy(c, &node, sizeof node);
    if (!node.op) tn_map_put_string(c, &r->variable_of, node.name, added);
    TN_PUSH(c, r->graph->nodes, added);
    return added;
}

/* Before 0.9, a batch norm's running statistics were not listed among its inputs. */
static void add_statistics(tn_ctx *c, reader *r, tn_mx_node *node) {
    static const char *const suffixes[] = {"moving_mean", "moving_var"};
    if (!node->op || !strstr(node->op, "BatchNorm") || node->inputs.len != 3) return;
    for (int i = 0; i < TN_COUNT(suffixes); i++) {
        tn_mx_node variable = {.name = tn_format(c, "%s_%s", node->name, suffixes[i])};
        TN_PUSH(c, node->inputs, (tn_mx_tensor){add_node(c, r, variable)});
    }
}

/* An operator that was written in Python is saved as "Custom", with its own name in an attribute. */
static const tn_mx_rule *find_rule(const tn_rule_index *rules, const tn_mx_node *node) {
    const char *custom = strcmp(node->op, "Custom") == 0 ? tn_mx_peek(node, "op_type") : NULL;
    const tn_mx_rule *rule = custom ? tn_find_user_rule(rules, custom) : NULL;
    return rule ?: tn_find_user_rule(rules, node->op) ?: tn_find_rule(rules, node->op, 0);
}

static tn_mx_graph *read_graph(tn_ctx *c, const tn_rule_index *rules, const cJSON *object, int depth, int version);

static tn_mx_node *read_node(tn_ctx *c, reader *r, const cJSON *object, tn_mx_nodes listed) {
    tn_push_context(c, "node %d", listed.len);
    tn_mx_node node = {.name = required_text(c, object, "name"), .op = required_text(c, object, "op")};
    tn_pop_context(c);
    tn_push_context(c, "node '%s'", node.name);
    if (strcmp(node.op, "null") == 0) node.op = NULL;
    node.inputs = read_tensors(c, object, "inputs", listed);
    if (!node.op && node.inputs.len) fail_damaged(c, "it is a variable, but has inputs");
    read_attributes(c, &node, member(object, "attrs"));
    read_attributes(c, &node, member(object, "param"));
    /* Beside "param", "attr" holds only the user's own notes. */
    if (!node.op || !member(object, "param")) read_attributes(c, &node, member(object, "attr"));
    for (const cJSON *body = items_of(member(object, "subgraphs")); body; body = body->next)
        TN_PUSH(c, node.bodies, read_graph(c, r->rules, body, r->depth + 1, r->graph->version));
    if (node.op) node.rule = find_rule(r->rules, &node);
    add_statistics(c, r, &node);
    tn_pop_context(c);
    return add_node(c, r, node);
}

static tn_mx_graph *read_graph(tn_ctx *c, const tn_rule_index *rules, const cJSON *object, int depth, int version) {
    if (depth > DEEPEST) tn_fail(c, TN_UNSUPPORTED, "loops and branches are nested more than %d deep", DEEPEST);
    reader r = {tn_copy(c, &(tn_mx_graph){.version = version}, sizeof *r.graph), rules, depth};
    tn_mx_nodes listed = {0};
    for (const cJSON *node = required_items(c, object, "nodes"); node; node = node->next)
        TN_PUSH(c, listed, read_node(c, &r, node, listed));
    r.graph->heads = read_tensors(c, object, "heads", listed);
    if (r.graph->heads.len == 0) fail_damaged(c, "its list of \"heads\" is empty");
    return r.graph;
}

static _Noreturn void fail_syntax(tn_ctx *c, const char *text, const char *at) {
    int line = 1;
    for (; text < at; text++) line += *text == '\n';
    fail_damaged(c, tn_format(c, "its JSON is broken or cut short on line %d", line));
}

static void delete_json(void *json) { cJSON_Delete(json); }

tn_mx_graph *tn_mx_parse_symbol(tn_ctx *c, tn_bytes bytes, const tn_rule_index *rules) {
    tn_text text = {0};
    tn_append(c, &text, bytes.data, bytes.size);
    const char *end = tn_chars(&text);
    cJSON *json = cJSON_ParseWithOpts(tn_chars(&text), &end, true);
    if (!json) fail_syntax(c, tn_chars(&text), end);
    tn_defer(c, delete_json, json);
    const cJSON *stamp = items_of(member(member(json, "attrs"), "mxnet_version")); /* ["int", 10901] */
    return read_graph(c, rules, json, 0, stamp ? (int)tn_imax(count_in(stamp->next), 0) : 0);
}

#else

tn_mx_graph *tn_mx_parse_symbol(tn_ctx *c, tn_bytes bytes, const tn_rule_index *rules) {
    (void)bytes, (void)rules;
    tn_fail(
        c, TN_UNSUPPORTED,
        "this is an MXNet symbol file, but Tenon was built without cJSON; install libcjson-dev, and build it again");
}

#endif
