/* Reads what each input and output of a program's graph is for, and where the archive keeps the weights. */
#include "import/pytorch/json.h"

#ifdef TN_HAVE_CJSON
#include <string.h>

#include "import/common/attributes.h"
#include "import/common/zip.h"

typedef struct {
    const cJSON *config;
    const char *path;
    int *users; /* how many weights lie in its file */
} payload;

static tn_map read_payloads(tn_ctx *c, const tn_pt_archive *archive) {
    tn_map named = {0}, users_of = {0};
    for (int i = 0; archive->zip && i < TN_COUNT(archive->configs); i++) {
        const cJSON *all = tn_pt_field(c, tn_pt_read_json(c, archive->configs[i]), "config");
        TN_PT_EACH (item, cJSON_IsObject(all) ? all : NULL) {
            const char *path =
                tn_format(c, "%s%s", archive->folders[i], tn_pt_json_text(c, tn_pt_field(c, item, "path_name")));
            payload found = {item, path, tn_map_get_string(&users_of, path) ?: TN_NEW(c, int, 1)};
            ++*found.users;
            tn_map_put_string(c, &users_of, path, found.users);
            tn_map_put_string(c, &named, item->string, tn_copy(c, &found, sizeof found));
        }
    }
    return named;
}

static tn_pt_weight read_weight(tn_ctx *c, const cJSON *spec, tn_pt_value *value, const tn_pt_archive *archive,
                                const tn_map *payloads) {
    tn_pt_weight weight = {tn_pt_json_text(c, tn_pt_field(c, spec, tn_format(c, "%s_name", spec->string))), value};
    if (!value || !value->meta) tn_pt_fail_damaged(c, tn_format(c, "the weight '%.60s' is not a tensor", weight.name));
    const payload *stored = tn_map_get_string(payloads, weight.name);
    if (!stored) return weight;
    weight.is_pickled = cJSON_IsTrue(tn_pt_member(stored->config, "use_pickle"));
    if (weight.is_pickled) return weight;
    weight.layout = tn_pt_json_meta(c, tn_pt_field(c, stored->config, "tensor_meta"));
    weight.data = tn_zip_file(c, archive->zip, stored->path);
    weight.is_shared = *stored->users > 1;
    return weight;
}

/* Returns the inputs and the weights, by the names that mutations refer to them by. */
static tn_map read_inputs(tn_ctx *c, tn_pt_model *model, const cJSON *specs, const tn_pt_archive *archive) {
    tn_map payloads = read_payloads(c, archive), named = {0};
    int nth = 0;
    TN_PT_EACH (item, specs) {
        const cJSON *spec = tn_pt_choice(c, item);
        if (nth == model->graph->inputs.len) tn_pt_fail_damaged(c, "its signature has more inputs than its graph");
        tn_pt_value *value = model->graph->inputs.v[nth++];
        if (tn_word_position("parameter buffer tensor_constant", spec->string) >= 0) {
            tn_pt_weight weight = read_weight(c, spec, value, archive, &payloads);
            TN_PUSH(c, model->weights, weight);
            tn_map_put_string(c, &named, tn_format(c, "weight %s", weight.name), value);
        } else if (value) {
            TN_PUSH(c, model->inputs, value);
            tn_map_put_string(c, &named, tn_format(c, "input %s", value->name), value);
        }
    }
    if (nth < model->graph->inputs.len) tn_pt_fail_damaged(c, "its signature has fewer inputs than its graph");
    return named;
}

static const cJSON *json_in(tn_ctx *c, const char *text) {
    return tn_pt_read_json(c, (tn_bytes){(const uint8_t *)text, strlen(text)});
}

/* The keys of a dict, a dataclass or a named tuple in a pytree, as a JSON list; or NULL for a list or a tuple. */
static const cJSON *keys_of(tn_ctx *c, const cJSON *tree, const cJSON *module) {
    const char *context = cJSON_GetStringValue(tn_pt_member(tree, "context")) ?: "";
    if (*context != '[')
        return tn_pt_member(tn_pt_member(tn_pt_member(module, "treespec_namedtuple_fields"), context), "field_names");
    const cJSON *keys = json_in(c, context);
    return cJSON_IsArray(keys->child) ? keys->child : keys;
}

/* Lists a name for each leaf, which is its path. It is NULL unless that has a key in it. */
static void name_leaves(tn_ctx *c, const cJSON *tree, const cJSON *module, const char *path, bool has_key,
                        tn_strings *names) {
    if (!tn_pt_member(tree, "type")) {
        TN_PUSH(c, *names, has_key ? path + 1 : NULL);
        return;
    }
    const cJSON *keys = keys_of(c, tree, module), *key = keys ? keys->child : NULL;
    int nth = 0;
    TN_PT_EACH (child, tn_pt_member(tree, "children_spec")) {
        const char *word = cJSON_GetStringValue(key);
        const char *longer = word ? tn_format(c, "%.200s.%.200s", path, word) : tn_format(c, "%.200s.%d", path, nth);
        name_leaves(c, child, module, longer, has_key || word, names);
        key = key ? key->next : NULL;
        nth++;
    }
}

static tn_strings output_keys(tn_ctx *c, const cJSON *module) {
    const cJSON *call = cJSON_GetArrayItem(tn_pt_member(module, "module_call_graph"), 0);
    const cJSON *spec = tn_pt_member(tn_pt_member(call, "signature"), "out_spec");
    tn_strings names = {0};
    if (spec) name_leaves(c, cJSON_GetArrayItem(json_in(c, tn_pt_json_text(c, spec)), 1), module, "", false, &names);
    return names;
}

static void read_mutation(tn_ctx *c, tn_pt_model *model, const cJSON *spec, tn_pt_arg arg, const tn_map *named) {
    static const char *const keys[] = {"user_input_name", "buffer_name", "parameter_name"};
    int kind = tn_word_position("user_input_mutation buffer_mutation parameter_mutation", spec->string);
    if (kind < 0)
        tn_fail(c, TN_UNSUPPORTED, "it has a %.40s among its outputs; export the model for inference", spec->string);
    const char *name = tn_pt_json_text(c, tn_pt_field(c, spec, keys[kind]));
    tn_pt_value *changed = tn_map_get_string(named, tn_format(c, "%s %s", kind ? "weight" : "input", name));
    if (!changed || !changed->meta || !arg.value || !arg.value->meta)
        tn_pt_fail_damaged(c, tn_format(c, "it changes '%.60s', which is not one of its tensors", name));
    changed->is_mutated = true;
    tn_map_put(c, &model->next_of, changed, arg.value);
}

static void add_output(tn_ctx *c, tn_pt_model *model, tn_pt_arg arg, const char *key, tn_map *is_taken) {
    if (!arg.value && arg.kind != TN_PT_LITERAL) return;
    const char *name = key ? key : arg.value ? arg.value->name : "output";
    while (tn_map_get_string(is_taken, name)) name = tn_format(c, "%s_%d", name, model->outputs.len);
    tn_map_put_string(c, is_taken, name, name);
    TN_PUSH(c, model->outputs, (tn_pt_output){name, arg});
}

void tn_pt_read_signature(tn_ctx *c, tn_pt_model *model, const cJSON *module, const tn_pt_archive *archive) {
    const cJSON *signature = tn_pt_field(c, module, "signature"), *specs = tn_pt_field(c, signature, "output_specs");
    tn_map named = read_inputs(c, model, tn_pt_field(c, signature, "input_specs"), archive), is_taken = {0};
    tn_strings keys = output_keys(c, module);
    int nth = 0, returned = 0;
    TN_PT_EACH (item, specs) {
        const cJSON *spec = tn_pt_choice(c, item);
        if (nth == model->graph->outputs.len) tn_pt_fail_damaged(c, "its signature has more outputs than its graph");
        tn_pt_arg arg = model->graph->outputs.v[nth++];
        if (strcmp(spec->string, "user_output") != 0) read_mutation(c, model, spec, arg, &named);
        else add_output(c, model, arg, returned < keys.len ? keys.v[returned++] : NULL, &is_taken);
    }
}
#endif
