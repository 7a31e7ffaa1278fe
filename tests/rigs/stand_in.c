#include "stand_in.h"

#include <dlfcn.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = RIG_PAGE, ALIGNMENT = 64, COPY_ARGUMENTS = 3 };

void rig_fail(const char *format, ...) {
    va_list args;
    va_start(args, format);
    fputs("stand-in: ", stderr);
    vfprintf(stderr, format, args);
    fputs("\n", stderr);
    va_end(args);
    _exit(70);
}

void rig_log(const char *format, ...) {
    const char *path = getenv("RIG_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (!log) return;
    va_list args;
    va_start(args, format);
    vfprintf(log, format, args);
    fputs("\n", log);
    va_end(args);
    fclose(log);
}

long rig_setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : otherwise;
}

void *rig_new(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) rig_fail("out of memory");
    return memory;
}

typedef struct block {
    struct block *next;
    char *pages, *start;
    size_t mapped, bytes;
} block;

static block *blocks;

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

char *rig_allocate(size_t bytes) {
    if (!bytes) rig_fail("an allocation of no bytes");
    if (bytes > (size_t)rig_setting("RIG_MEMORY", LONG_MAX)) return NULL;
    size_t usable = round_up(bytes, PAGE);
    char *pages = mmap(NULL, usable + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return NULL;
    memset(pages, 0xff, usable);
    mprotect(pages + usable, PAGE, PROT_NONE);
    block *b = rig_new(sizeof *b);
    *b = (block){blocks, pages, pages + usable - round_up(bytes, ALIGNMENT), usable + PAGE, bytes};
    blocks = b;
    return b->start;
}

/* The addresses stay reserved, so that any later use faults. */
void rig_free(char *memory) {
    block **link = &blocks;
    while (*link && (*link)->start != memory) link = &(*link)->next;
    block *b = *link;
    if (!b) rig_fail("freeing %p, which is not allocated", (void *)memory);
    *link = b->next;
    madvise(b->pages, b->mapped, MADV_DONTNEED);
    mprotect(b->pages, b->mapped, PROT_NONE);
    free(b);
}

bool rig_is_device_memory(const char *start, size_t bytes) {
    for (const block *b = blocks; b; b = b->next) {
        uintptr_t offset = (uintptr_t)start - (uintptr_t)b->start;
        if (offset <= b->bytes && bytes <= b->bytes - offset) return true;
    }
    return false;
}

/* The builder reads the source, and prints the path of the library. */
void *rig_build(const char *api, const char *source) {
    char *builder = getenv("RIG_BUILDER"), path[PATH_MAX];
    FILE *input = tmpfile(), *output = tmpfile();
    if (!builder || !input || !output) rig_fail("building needs RIG_BUILDER, and temporary files");
    fputs(source, input);
    rewind(input);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO);
    pid_t child;
    int status;
    if (posix_spawn(&child, builder, &actions, NULL, (char *[]){builder, (char *)api, NULL}, environ) != 0)
        rig_fail("cannot start %s", builder);
    bool is_built = waitpid(child, &status, 0) == child && status == 0;
    rewind(output);
    is_built = is_built && fgets(path, sizeof path, output);
    posix_spawn_file_actions_destroy(&actions);
    fclose(input);
    fclose(output);
    if (!is_built) return NULL;
    void *library = dlopen(path, RTLD_NOW);
    if (!library) rig_fail("%s", dlerror());
    return library;
}

const rig_kernel *rig_find_kernel(void *library, const char *name) {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "rig_%s", name);
    const rig_kernel *kernel = dlsym(library, symbol);
    if (!kernel) rig_fail("there is no kernel called %s", name);
    return kernel;
}

void rig_add_launch(rig_commands *list, rig_launch launch, const unsigned long long *arguments) {
    size_t bytes = (size_t)(launch.kernel ? launch.kernel->argument_count : COPY_ARGUMENTS) * sizeof *arguments;
    rig_command *command = rig_new(sizeof *command + bytes);
    *command = (rig_command){NULL, launch};
    memcpy(command->arguments, arguments, bytes);
    *(list->last ? &list->last->next : &list->first) = command;
    list->last = command;
}

void rig_add_copy(rig_commands *list, void *to, const void *from, size_t bytes) {
    rig_add_launch(list, (rig_launch){0}, (unsigned long long[COPY_ARGUMENTS]){(uintptr_t)to, (uintptr_t)from, bytes});
}

void rig_add_timestamp(rig_commands *list, double *seconds) { rig_add_copy(list, seconds, NULL, 0); }

void rig_add_all(rig_commands *list, const rig_commands *more) {
    for (const rig_command *c = more->first; c; c = c->next) rig_add_launch(list, c->launch, c->arguments);
}

/* With RIG_SLOW_KERNEL, the clock is made up. The kernel of that name takes a microsecond, and any other a tenth. */
static double made_up_seconds = 1;

static void run_kernel(const rig_command *c) {
    rig_run_grid(c->launch, c->arguments);
    made_up_seconds += strcmp(c->launch.kernel->name, getenv("RIG_SLOW_KERNEL") ?: "") == 0 ? 1e-6 : 1e-7;
}

static double seconds_now(void) {
    if (getenv("RIG_SLOW_KERNEL")) return made_up_seconds;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void rig_run_commands(const rig_commands *list) {
    for (const rig_command *c = list->first; c; c = c->next) {
        if (c->launch.kernel) run_kernel(c);
        else if (c->arguments[1]) memcpy((void *)c->arguments[0], (const void *)c->arguments[1], c->arguments[2]);
        else *(double *)c->arguments[0] = seconds_now();
    }
}

void rig_clear_commands(rig_commands *list) {
    for (rig_command *next, *c = list->first; c; c = next) {
        next = c->next;
        free(c);
    }
    *list = (rig_commands){0};
}
