/* What the stand-ins for CUDA and Metal share. They serve one thread. */
#ifndef RIG_STAND_IN_H
#define RIG_STAND_IN_H

#include <stdbool.h>
#include <stddef.h>

#include "grid.h"

/* Adds a line to the file that RIG_LOG names, if any. */
void rig_log(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* An environment variable's value. */
long rig_setting(const char *name, long otherwise);
void *rig_new(size_t bytes);

/* Device memory starts as NaNs, and a page that faults follows it. NULL if RIG_MEMORY is less than the size. */
char *rig_allocate(size_t bytes);
void rig_free(char *memory);
bool rig_is_device_memory(const char *start, size_t bytes);

/* Compiles kernels with the program that RIG_BUILDER names, and loads them. NULL if they do not compile. */
void *rig_build(const char *api, const char *source);
const rig_kernel *rig_find_kernel(void *library, const char *name);

/* Queued work. None is done until it is waited for, so that a missing wait gives a wrong answer. */
typedef struct rig_command {
    struct rig_command *next;
    rig_launch
        launch; /* A copy has no kernel, and its arguments are to, from and the size. A timestamp has no `from`. */
    unsigned long long arguments[];
} rig_command;

typedef struct {
    rig_command *first, *last;
} rig_commands;

void rig_add_launch(rig_commands *list, rig_launch launch, const unsigned long long *arguments);
void rig_add_timestamp(rig_commands *list, double *seconds);
void rig_add_copy(rig_commands *list, void *to, const void *from, size_t bytes);
void rig_add_all(rig_commands *list, const rig_commands *more);
void rig_run_commands(const rig_commands *list);
void rig_clear_commands(rig_commands *list);

#endif
