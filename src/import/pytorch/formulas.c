/* A parser by precedence climbing, for the part of Python's expressions that PyTorch writes sizes and guards in. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "import/common/attributes.h"
#include "import/pytorch/numbers.h"

enum { DEEPEST = 100, LONGEST = 1 << 16 };

typedef struct {
    const char *text, *at;
    tn_pt_resolver resolve;
    void *state;
    int depth;
    bool is_obscure;
} parser;

static const struct {
    const char *names;
    tn_pt_function function;
} functions[] = {{"Add", TN_PT_ADD},
                 {"Mul", TN_PT_MUL},
                 {"Min min torch.sym_min", TN_PT_MIN},
                 {"Max max torch.sym_max", TN_PT_MAX},
                 {"Rational IntTrueDiv FloatTrueDiv", TN_PT_TRUE_DIV},
                 {"FloorDiv CleanDiv", TN_PT_FLOOR_DIV},
                 {"Mod PythonMod", TN_PT_MOD},
                 {"Pow PowByNatural FloatPow", TN_PT_POW},
                 {"Integer Identity", TN_PT_SAME},
                 {"Abs abs", TN_PT_ABS},
                 {"ToFloat float torch.sym_float", TN_PT_FLOAT},
                 {"OpaqueUnaryFn_sqrt math.sqrt torch._sym_sqrt", TN_PT_SQRT},
                 {"FloorToInt floor math.floor", TN_PT_FLOOR},
                 {"CeilToInt ceiling math.ceil", TN_PT_CEIL},
                 {"TruncToInt int math.trunc", TN_PT_TRUNC},
                 {"RoundToInt round", TN_PT_ROUND}};

enum { LOOSEST = 1, NEGATION = 3, SIGN = 7 };

/* A token comes before any that is a prefix of it. */
static const struct {
    const char *token;
    int level;
    tn_pt_function function;
} infixes[] = {{"or ", 1, TN_PT_OR},       {"and ", 2, TN_PT_AND},   {"==", 4, TN_PT_EQ},  {"!=", 4, TN_PT_NE},
               {"<=", 4, TN_PT_LE},        {">=", 4, TN_PT_GE},      {"<", 4, TN_PT_LT},   {">", 4, TN_PT_GT},
               {"+", 5, TN_PT_ADD},        {"-", 5, TN_PT_SUB},      {"**", 8, TN_PT_POW}, {"*", 6, TN_PT_MUL},
               {"//", 6, TN_PT_FLOOR_DIV}, {"/", 6, TN_PT_TRUE_DIV}, {"%", 6, TN_PT_MOD}};

static _Noreturn void fail(tn_ctx *c, const parser *p, const char *why) {
    tn_fail(c, TN_UNSUPPORTED, "the formula \"%.200s\" %s; export the model with that size fixed", p->text, why);
}

static bool is_next(parser *p, const char *token) {
    p->at += strspn(p->at, " \n");
    return strncmp(p->at, token, strlen(token)) == 0;
}

static bool take(parser *p, const char *token) {
    bool is_there = is_next(p, token);
    if (is_there) p->at += strlen(token);
    return is_there;
}

static void expect(tn_ctx *c, parser *p, const char *token) {
    if (!take(p, token)) fail(c, p, "cannot be read");
}

static const char *take_name(tn_ctx *c, parser *p) {
    const char *start = p->at += strspn(p->at, " \n");
    while (isalnum((uint8_t)*p->at) || *p->at == '_' || *p->at == '.') p->at++;
    if (p->at == start) fail(c, p, "cannot be read");
    return tn_format(c, "%.*s", (int)(p->at - start), start);
}

static const char *take_key(tn_ctx *c, parser *p) {
    if (!take(p, "'")) return take_name(c, p);
    const char *key = tn_format(c, "%.*s", (int)strcspn(p->at, "'"), p->at);
    p->at += strlen(key);
    expect(c, p, "'");
    return key;
}

static tn_expr *apply(tn_ctx *c, tn_pt_function function, tn_exprs operands) {
    return tn_exprs_find(operands, NULL) < 0 ? tn_pt_calculate(c, function, operands) : NULL;
}

static tn_expr *resolved(tn_ctx *c, parser *p, const char *name, int axis) {
    tn_expr *value = p->resolve(c, p->state, name, axis);
    p->is_obscure |= !value;
    return value;
}

/* Reads what follows the L of L['inputs'][0].size()[1]. */
static tn_expr *parse_source(tn_ctx *c, parser *p) {
    tn_text path = {0};
    while (!is_next(p, ".size()") && !is_next(p, ".stride()") && !is_next(p, ".storage_offset()")) {
        bool is_item = take(p, "[");
        if (!is_item && !take(p, ".")) return resolved(c, p, tn_chars(&path), -1);
        int length = is_item ? 0 : (int)strcspn(p->at, " .[(),");
        tn_print(c, &path, "%s.", is_item ? take_key(c, p) : tn_format(c, "%.*s", length, p->at));
        p->at += length;
        if (is_item) expect(c, p, "]");
    }
    if (take(p, ".storage_offset()")) return NULL;
    bool is_size = take(p, ".size()");
    if (!is_size) expect(c, p, ".stride()");
    expect(c, p, "[");
    long axis = strtol(take_name(c, p), NULL, 10);
    expect(c, p, "]");
    return is_size ? resolved(c, p, tn_chars(&path), (int)tn_imin(axis, INT32_MAX)) : NULL;
}

static tn_expr *parse_expression(tn_ctx *c, parser *p, int level);

static tn_expr *parse_call(tn_ctx *c, parser *p, const char *name) {
    if (is_next(p, "'")) {
        const char *text = take_key(c, p);
        p->at += strcspn(p->at, ")"); /* past assumptions such as integer=True */
        expect(c, p, ")");
        return strcmp(name, "Float") == 0 ? tn_number(c, TN_F64, strtod(text, NULL)) : resolved(c, p, text, -1);
    }
    tn_exprs operands = {0};
    while (!take(p, ")")) {
        TN_PUSH(c, operands, parse_expression(c, p, LOOSEST));
        if (!is_next(p, ")")) expect(c, p, ",");
    }
    for (int i = 0; i < TN_COUNT(functions); i++)
        if (tn_word_position(functions[i].names, name) >= 0) return apply(c, functions[i].function, operands);
    p->is_obscure = true;
    return NULL;
}

static tn_expr *parse_operand(tn_ctx *c, parser *p) {
    if (take(p, "not ")) return apply(c, TN_PT_NOT, TN_EXPRS(c, parse_expression(c, p, NEGATION)));
    if (take(p, "-")) return apply(c, TN_PT_NEG, TN_EXPRS(c, parse_expression(c, p, SIGN)));
    if (take(p, "(")) {
        tn_expr *inner = parse_expression(c, p, LOOSEST);
        expect(c, p, ")");
        return inner;
    }
    if (isdigit((uint8_t)*p->at)) {
        char *whole_end, *end;
        int64_t whole = strtoll(p->at, &whole_end, 10);
        double real = strtod(p->at, &end);
        p->at = end;
        return end == whole_end && real < 0x1p62 ? tn_index(c, whole) : tn_number(c, TN_F64, real);
    }
    const char *name = take_name(c, p);
    if (strcmp(name, "L") == 0) return parse_source(c, p);
    if (take(p, "(")) return parse_call(c, p, name);
    int truth = tn_word_position("False True", name);
    return truth < 0 ? resolved(c, p, name, -1) : tn_bool(c, truth);
}

static tn_expr *parse_expression(tn_ctx *c, parser *p, int level) {
    if (++p->depth > DEEPEST) fail(c, p, tn_format(c, "is nested more than %d deep", DEEPEST));
    tn_expr *left = parse_operand(c, p);
    for (;;) {
        int i = 0;
        while (i < TN_COUNT(infixes) && !is_next(p, infixes[i].token)) i++;
        if (i == TN_COUNT(infixes) || infixes[i].level < level) break;
        take(p, infixes[i].token);
        tn_expr *right = parse_expression(c, p, infixes[i].level + (infixes[i].function != TN_PT_POW));
        left = apply(c, infixes[i].function, TN_EXPRS(c, left, right));
    }
    if (level == LOOSEST && take(p, "if ")) {
        tn_expr *condition = parse_expression(c, p, LOOSEST);
        expect(c, p, "else ");
        left = apply(c, TN_PT_CHOOSE, TN_EXPRS(c, condition, left, parse_expression(c, p, LOOSEST)));
    }
    p->depth--;
    return left;
}

tn_pt_reading tn_pt_read_formula(tn_ctx *c, const char *text, tn_pt_resolver resolve, void *state) {
    parser p = {text, text, resolve, state};
    if (strnlen(text, LONGEST + 1) > LONGEST) fail(c, &p, tn_format(c, "is longer than %d bytes", LONGEST));
    tn_expr *value = parse_expression(c, &p, LOOSEST);
    if (*p.at) fail(c, &p, "cannot be read");
    return (tn_pt_reading){value, p.is_obscure};
}

const char *tn_pt_bare_symbol(tn_ctx *c, const char *formula) {
    parser p = {formula, formula};
    if (take(&p, "Symbol(")) return take_key(c, &p);
    return isalpha((uint8_t)*formula) && take_name(c, &p) && !*p.at ? formula : NULL;
}

static tn_expr *any_size(tn_ctx *c, void *state, const char *name, int axis) {
    (void)state, (void)name, (void)axis;
    return tn_index(c, 3);
}

/* Layouts are told by comparing strides with sizes, so if one symbol has no example, all of them are given 3. */
tn_ints tn_pt_example_sizes(tn_ctx *c, tn_pt_sizes sizes) {
    bool has_examples = true;
    TN_EACH (size, sizes) has_examples &= size.value >= 0;
    tn_ints values = {0};
    TN_EACH (size, sizes) {
        tn_expr *guess =
            has_examples || !size.formula ? NULL : tn_pt_read_formula(c, size.formula, any_size, NULL).value;
        TN_PUSH(c, values, guess && guess->dtype == TN_INDEX ? guess->lo : size.value);
    }
    return values;
}
