#include "import/te/program.h"

#include <inttypes.h>
#include <string.h>

#include "import/common/protobuf.h"

/* As in PNG, the line endings show whether the file was copied as text. */
static const char magic[] = "\x89TNTE\r\n\x1a\n";
enum { MAGIC_SIZE = sizeof magic - 1, NAME_SIZE = 5, VERSION = 1 };
enum { FILE_VERSION = 1, FILE_INSTRUCTION };
enum { OP = 1, ARGUMENT, NUMBER, DATA, WHERE };

bool tn_te_recognises(tn_bytes bytes) { return bytes.size >= NAME_SIZE && memcmp(bytes.data, magic, NAME_SIZE) == 0; }

static _Noreturn void fail_damaged(tn_ctx *c, const char *how) {
    tn_fail(c, TN_BAD_MODEL, "the file is damaged: %s; save the function again", how);
}

static tn_te_instruction decode_instruction(tn_ctx *c, tn_proto p) {
    tn_te_instruction instruction = {"", .where = ""};
    while (tn_proto_next(c, &p)) {
        switch (p.number) {
        case OP: instruction.op = tn_proto_string(c, &p); break;
        case ARGUMENT: tn_proto_ints(c, &p, &instruction.args); break;
        case NUMBER: instruction.number.i = tn_proto_int(c, &p); break;
        case DATA: instruction.data = tn_proto_bytes(c, &p); break;
        case WHERE: instruction.where = tn_proto_string(c, &p); break;
        default: fail_damaged(c, "an instruction has an unknown field");
        }
    }
    return instruction;
}

static void check_length(tn_ctx *c, int count) {
    if (count > TN_TE_MAX_INSTRUCTIONS)
        tn_fail(c, TN_UNSUPPORTED,
                "the function has over %d values, and Tenon allows no more; write what repeats as a compute or a loop",
                TN_TE_MAX_INSTRUCTIONS);
}

tn_te_program tn_te_decode(tn_ctx *c, tn_bytes bytes) {
    if (!tn_te_recognises(bytes))
        tn_fail(c, TN_BAD_MODEL, "this is not a saved tensor expression; write one with te.function(...).save(path)");
    if (bytes.size < MAGIC_SIZE || memcmp(bytes.data, magic, MAGIC_SIZE) != 0)
        fail_damaged(c, "it is cut short, or was copied as text");
    tn_proto p = tn_proto_open((tn_bytes){bytes.data + MAGIC_SIZE, bytes.size - MAGIC_SIZE});
    if (!tn_proto_next(c, &p) || p.number != FILE_VERSION) fail_damaged(c, "it has no version");
    if (tn_proto_int(c, &p) != VERSION)
        tn_fail(c, TN_UNSUPPORTED,
                "the file has version %" PRId64
                " of the format for tensor expressions, and this Tenon reads version %d; "
                "save the function again with this release",
                tn_proto_int(c, &p), VERSION);
    tn_te_program program = {0};
    while (tn_proto_next(c, &p)) {
        if (p.number != FILE_INSTRUCTION) fail_damaged(c, "it has an unknown field");
        TN_PUSH(c, program, decode_instruction(c, tn_proto_message(c, &p)));
        check_length(c, program.len);
    }
    if (!program.len || strcmp(program.v[program.len - 1].op, "function") != 0)
        fail_damaged(c, "it ends before its function");
    return program;
}

static void put_varint(tn_ctx *c, tn_text *out, uint64_t value) {
    do {
        uint8_t byte = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
        tn_append(c, out, &byte, 1);
    } while (value >>= 7);
}

static void put_int(tn_ctx *c, tn_text *out, uint64_t field, int64_t value) {
    put_varint(c, out, field << 3 | TN_WIRE_VARINT);
    put_varint(c, out, (uint64_t)value);
}

static void put_bytes(tn_ctx *c, tn_text *out, uint64_t field, const void *bytes, size_t size) {
    if (!size) return;
    put_varint(c, out, field << 3 | TN_WIRE_BYTES);
    put_varint(c, out, size);
    tn_append(c, out, bytes, size);
}

tn_bytes tn_te_encode(tn_ctx *c, tn_te_program program, int last) {
    bool *is_needed = TN_NEW(c, bool, last + 1);
    is_needed[last] = true;
    for (int i = last; i > 0; i--)
        TN_EACH (arg, program.v[i - 1].args) is_needed[arg] |= is_needed[i];

    tn_text file = {0}, message = {0};
    tn_append(c, &file, magic, MAGIC_SIZE);
    put_int(c, &file, FILE_VERSION, VERSION);
    int *renumbered = TN_NEW(c, int, last + 1), count = 0;
    for (int i = 1; i <= last; i++) {
        if (!is_needed[i]) continue;
        const tn_te_instruction *instruction = &program.v[i - 1];
        renumbered[i] = ++count;
        check_length(c, count);
        message.len = 0;
        put_bytes(c, &message, OP, instruction->op, strlen(instruction->op));
        TN_EACH (arg, instruction->args) put_int(c, &message, ARGUMENT, renumbered[arg]);
        if (instruction->number.i) put_int(c, &message, NUMBER, instruction->number.i);
        put_bytes(c, &message, DATA, instruction->data.data, instruction->data.size);
        put_bytes(c, &message, WHERE, instruction->where, strlen(instruction->where));
        put_bytes(c, &file, FILE_INSTRUCTION, message.chars, message.len);
    }
    return (tn_bytes){(const uint8_t *)file.chars, file.len};
}
