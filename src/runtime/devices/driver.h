/* What each device's driver provides. Drivers are listed in a table, so static linking cannot drop one, and they load
 * their vendor's library when they are first used. */
#ifndef TN_RUNTIME_DEVICES_DRIVER_H
#define TN_RUNTIME_DEVICES_DRIVER_H

#include <stdbool.h>

#include <tenon/device.h>

#include "runtime/abi.h"

/* A driver leaves the info's API, name and index to its caller. */
typedef struct {
    char name[128];
    tn_device_info info;
} tn_device_facts;

/* A kernel of an artifact that has no traits is taken to write all its arguments. */
static inline tn_launch_traits tn_traits_of(const tn_device_code *code, int kernel) {
    return code->revision >= 2 ? code->traits[kernel] : (tn_launch_traits){.written = UINT32_MAX};
}

enum { TN_BEFORE_BUFFERS = 2 }; /* in a launch: the status and the scratch */

/* An open device is shared by the whole process, and may be used from any thread. Work on one queue runs in order, and
 * a queue is used by one thread at a time. */
typedef struct {
    const char *api;
    /* Fails if the vendor's library is missing. A count of 0 means that it is there, but has no device. */
    tn_status (*count)(int *count, tn_error *err);
    tn_status (*open)(int index, void **device, tn_device_facts *facts, tn_error *err);

    tn_status (*allocate)(void *device, int64_t bytes, void **memory, tn_error *err);
    void (*free)(void *device, void *memory);

    /* Builds the source, or finds it in the cache of built programs. */
    tn_status (*build)(void *device, const tn_device_code *code, void **program, tn_error *err);
    void (*free_program)(void *device, void *program);

    /* The program may be NULL, for a queue that only copies. */
    tn_status (*new_queue)(void *device, void *program, void **queue, tn_error *err);
    void (*free_queue)(void *queue);
    /* These two are done with the host's memory when they return. */
    tn_status (*write)(void *queue, tn_place to, const void *from, tn_error *err);
    tn_status (*read)(void *queue, void *to, tn_place from, tn_error *err);
    tn_status (*copy)(void *queue, tn_place to, tn_place from, tn_error *err);
    /* `buffers` begins with the status and the scratch. No handle is NULL, and there is at least one group. If `ns` is
     * not NULL, the queue is idle, and a driver whose device has a clock waits for the kernel and gives its time by
     * that. */
    tn_status (*launch)(void *queue, int kernel, const tn_place *buffers, const int64_t *dims, int64_t groups,
                        int64_t *ns, tn_error *err);
    tn_status (*wait)(void *queue, tn_error *err);

    /* Optional: a read whose bytes are only there after the next wait. */
    tn_status (*read_later)(void *queue, void *to, tn_place from, tn_error *err);
    /* Optional: has an idle queue use the caller's stream, or its own again if that is NULL. */
    void (*use_stream)(void *queue, void *stream);
    /* If not 0, a memory handle is the address that DLPack has for a device of this type. */
    DLDeviceType dlpack_device;
    /* It cannot build kernels in a process that was forked and has not called exec, even if the parent never used it.
     */
    bool needs_exec;

    /* NULL unless the CPU can use the device's memory where it is, once the queue has been waited for. */
    void *(*host_address)(tn_place place);
    /* NULL unless the device counts its work. Gives what the queue's launches have done since the last call. */
    tn_counters (*take_counters)(void *queue);
} tn_driver;

#endif
