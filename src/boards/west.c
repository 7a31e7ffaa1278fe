/* Has Zephyr's west build an export and flash it. */
#include <string.h>

#include "boards/export.h"
#include "compiler/toolchain.h"
#include "support/file.h"
#include "support/process.h"

/* Returns west's output from the line of the first error on, or else its last lines. */
static const char *telling_lines(const char *output) {
    enum { MAX_LINES = 8 };
    const char *error = strcasestr(output, "error:"), *at = error ? error : output + strlen(output);
    for (int lines = error ? MAX_LINES : 0; at > output; at--)
        if (at[-1] == '\n' && ++lines > MAX_LINES) break;
    return at;
}

static void run_west(tn_ctx *c, tn_command command, const char *advice) {
    if (tn_run_commands(c, &command, 1, 1))
        tn_fail(c, TN_TOOLCHAIN, "`west %s` %s; %s%s", command.arguments.v[1], command.problem, advice,
                tn_first_lines(c, telling_lines(command.output)));
}

void tn_flash_with_west(tn_ctx *c, tn_exported *e) {
    const char *west = tn_find_program(c, "west");
    if (!west)
        tn_fail(
            c, TN_TOOLCHAIN,
            "--flash needs Zephyr's `west`, which is not in PATH. Install it and Zephyr, and run tenon from inside "
            "the workspace:\n    pip install west\n    west init ~/zephyrproject && cd ~/zephyrproject && west update\n"
            "    pip install -r zephyr/scripts/requirements.txt\n    west sdk install -t arm-zephyr-eabi");
    tn_measure_export(c, e);
    const char *folder = tn_temp_folder(c), *output = tn_path_join(c, folder, "build");
    tn_write_project(c, tn_project_files(c, e), folder);
    const char *build[] = {west, "build", "-b", e->board->zephyr_name, "-d", output, folder};
    const char *flash[] = {west, "flash", "-d", output};
    run_west(
        c, (tn_command){{build, TN_COUNT(build)}},
        "run tenon inside a Zephyr workspace or set ZEPHYR_BASE, or `tenon export` the project to see the whole build");
    run_west(c, (tn_command){{flash, TN_COUNT(flash)}},
             "check that the board is plugged in by its debugger's USB port, and that its flashing tool is installed");
}
