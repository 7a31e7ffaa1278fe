#include "boards/boards.h"

#include <ctype.h>

#define KIB(count) (INT64_C(1024) * (count))

/* A real board's RAM is the region that Zephyr links programs into. That leaves out an STM32F7's tightly coupled
 * memory, and what an nRF5340 shares with its network core. */
const tn_board tn_boards[] = {
    {"mps2-an386", "", "cortex-m4", KIB(4096), KIB(4096), NULL, 0, 0x20000000, 0x40004000, 0, 25},
    {"mps2-an500", "", "cortex-m7", KIB(4096), KIB(4096), NULL, 0, 0x20000000, 0x40004000, 0, 25},
    {"mps2-an505", "", "cortex-m33", KIB(4096), KIB(4096), NULL, 0x10000000, 0x38000000, 0x40200000, 32, 20},
    {"mps3-an547", "", "cortex-m55", KIB(512), KIB(512), NULL, 0, 0x20000000, 0x49303000, 33, 32},
    {"netduinoplus2", "stm32f405", "cortex-m4", KIB(1024), KIB(192), NULL, 0x08000000, 0x20000000, 0x40011000, 37, 168,
     true},
    {"nucleo-f746zg", "", "cortex-m7", KIB(1024), KIB(256), "nucleo_f746zg"},
    {"nucleo-f767zi", "", "cortex-m7", KIB(2048), KIB(384), "nucleo_f767zi"},
    {"nrf5340dk", "nrf5340dk/nrf5340/cpuapp nrf5340dk_nrf5340_cpuapp", "cortex-m33", KIB(1024), KIB(448),
     "nrf5340dk/nrf5340/cpuapp"},
    {0},
};

/* Normalizes a board's name, since vendors, Zephyr and QEMU differ in case and in punctuation. */
static const char *plainly(tn_ctx *c, const char *name) {
    tn_text letters = {0};
    for (; *name; name++)
        if (*name != '-' && *name != '_' && *name != '/' && *name != ' ')
            tn_print(c, &letters, "%c", tolower((uint8_t)*name));
    return tn_chars(&letters);
}

const tn_board *tn_find_board(tn_ctx *c, const char *name) {
    tn_strings emulated = {0}, real = {0};
    for (const tn_board *board = tn_boards; board->name; board++) {
        tn_strings names = tn_words(c, tn_format(c, "%s %s", board->name, board->aliases), " ");
        for (int i = 0; i < names.len; i++) names.v[i] = plainly(c, names.v[i]);
        if (tn_has_word(names, plainly(c, name))) return board;
        TN_PUSH(c, *(board->zephyr_name ? &real : &emulated), board->name);
    }
    tn_fail(c, TN_BAD_ARGUMENT,
            "there is no board called %s. The emulated ones are %s; the real ones are %s. For any other, export with "
            "--target \"c -mcpu=CPU\" and add the files to your own firmware",
            tn_quoted(c, name), tn_join(c, emulated, ", "), tn_join(c, real, ", "));
}
