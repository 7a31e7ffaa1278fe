/* tenon-server: `tenon serve` without the compiler, for boards. */
#include <stdio.h>
#include <string.h>

#include "remote/service.h"

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--version") == 0) return printf("tenon-server %s\n", tn_version()) < 0;
    return tn_serve_command("tenon-server", argc - 1, (const char *const *)argv + 1);
}
