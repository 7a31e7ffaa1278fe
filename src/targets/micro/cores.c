/* The processors that exported code is for, and their intrinsics. */
#include "targets/micro/target.h"

/* These are inline assembly, because gcc's arm_acle.h lacks smmlar and the rotated sxtb16, and its own code causes
 * warnings. */
#define INSTRUCTION(text, ...) "__extension__({ int32_t r; __asm__(\"" text "\" : \"=r\"(r) : " #__VA_ARGS__ "); r; })"

static const tn_intrinsic dsp[] = {
    {TN_DOT2, TN_I32, 1, INSTRUCTION("smlad %0, %1, %2, %3", "r"(a), "r"(b), "r"(c))},
    {TN_MUL_HIGH, TN_I32, 1, INSTRUCTION("smmlar %0, %1, %2, %3", "r"(a), "r"(b), "r"(c))},
    {TN_EVEN_PAIR, TN_I32, 1, INSTRUCTION("sxtb16 %0, %1", "r"((int32_t)a))},
    {TN_ODD_PAIR, TN_I32, 1, INSTRUCTION("sxtb16 %0, %1, ror #8", "r"((int32_t)a))},
    {0},
};

#define A_B(type) "(" #type ")a, (" #type ")b"
static const tn_intrinsic helium[] = {
    {TN_DOT_LANES, TN_I32, 1,
     "(__builtin_constant_p(c) && c == 0 ? vmladavq_s8(" A_B(int8x16_t) ") : vmladavaq_s8(c, " A_B(int8x16_t) "))"},
    {TN_HALVE, TN_I32, 4, "vrshlq_s32(" A_B(int32x4_t) ")"}, /* for the exponents that templates give it */
    /* It saturates where -1 * -1 should wrap, which tn_high_product rules out. */
    {TN_MUL_Q31, TN_I32, 4, "vqrdmulhq_s32(" A_B(int32x4_t) ")"},
    {TN_MIN, TN_I32, 4, "vminq_s32(" A_B(int32x4_t) ")"},
    {TN_MAX, TN_I32, 4, "vmaxq_s32(" A_B(int32x4_t) ")"},
    {TN_FMA, TN_F32, 4, "vfmaq_f32((float32x4_t)c, " A_B(float32x4_t) ")"},
    {TN_FLOOR, TN_F32, 4, "vrndmq_f32((float32x4_t)a)"},
    {TN_CEIL, TN_F32, 4, "vrndpq_f32((float32x4_t)a)"},
    {TN_ROUND, TN_F32, 4, "vrndnq_f32((float32x4_t)a)"},
    /* An offset counts elements, so a load of words reaches four times as far from its base. */
    {TN_LOAD_ALIGNED, TN_I8, 16, "vldrwq_s32((const int32_t *)(const void *)p)"},
    {TN_LOAD_ALIGNED, TN_I32, 4, "vldrwq_s32(p)"},
    {TN_LOAD_ALIGNED, TN_F32, 4, "vldrwq_f32(p)"},
    {TN_LOAD_WIDENED, TN_I32, 4, "vldrbq_s32(p)", TN_I8},
    {TN_LOAD_WIDENED, TN_I32, 4, "vldrbq_u32(p)", TN_U8},
    {TN_LOAD_WIDENED, TN_I32, 4, "vldrhq_s32(p)", TN_I16},
    {TN_STORE_NARROWED, TN_I32, 4, "vstrbq_s32(p, (int32x4_t)a)", TN_I8},
    {TN_STORE_NARROWED, TN_I32, 4, "vstrbq_u32(p, (uint32x4_t)a)", TN_U8},
    {TN_STORE_NARROWED, TN_I32, 4, "vstrhq_s32(p, (int32x4_t)a)", TN_I16},
    {0},
};

#define CORTEX_M(core, ...) .name = core, .arch = "cortex-m", .flags = {"-mthumb", "-mcpu=" core, __VA_ARGS__}

/* The M7's flags are those of the kind whose FPU is single-precision, so that the code runs on both kinds. */
const tn_cpu tn_microcontrollers[] = {
    {.name = "c99", .aliases = "", .arch = "any", .features = ""},
    {CORTEX_M("cortex-m0", "-mfloat-abi=soft"), .aliases = "cortex-m0plus cortex-m23", .features = ""},
    {CORTEX_M("cortex-m3", "-mfloat-abi=soft"), .aliases = "", .features = ""},
    {CORTEX_M("cortex-m4", "-mfloat-abi=hard"), .aliases = "", .features = "dsp", .has_fma = true, .intrinsics = {dsp}},
    {CORTEX_M("cortex-m7", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"), .aliases = "", .features = "dsp", .has_fma = true,
     .intrinsics = {dsp}},
    {CORTEX_M("cortex-m33", "-mfloat-abi=hard"), .aliases = "cortex-m35p", .features = "dsp", .has_fma = true,
     .intrinsics = {dsp}},
    {CORTEX_M("cortex-m55", "-mfloat-abi=hard"), .aliases = "cortex-m85", .features = "dsp,mve", .has_fma = true,
     .header = "arm_mve.h", .intrinsics = {helium, dsp}},
    {0},
};
