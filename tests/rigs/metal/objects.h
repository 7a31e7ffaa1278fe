/* A stand-in for the Objective-C runtime, with reference counts that are checked. */
#ifndef RIG_METAL_OBJECTS_H
#define RIG_METAL_OBJECTS_H

#include <stdarg.h>
#include <stdint.h>

#include "../stand_in.h"

#define RIG_EXPORT __attribute__((visibility("default")))

enum { RIG_BUFFER_SLOTS = 31 };

/* One struct serves every class. Its memory is never freed, so a message to a dead object can be reported. */
typedef struct object {
    const char *class_name;
    int references;
    struct link *held; /* the objects that it keeps alive */
    struct object *part;
    uintptr_t number;
    void *data;
    bool is_set[RIG_BUFFER_SLOTS];
    unsigned long long slots[RIG_BUFFER_SLOTS];
    rig_commands commands;
    double times[2];
} object;

typedef struct {
    const char *class_name, *selector;
    uintptr_t (*call)(object *self, va_list arguments);
} method;

/* The framework provides these. The list ends with a row of zeros. */
extern const method rig_methods[];
void rig_destroy(object *self);

/* A method returns this, to have objc_msgSend give a double. */
uintptr_t rig_return_double(double value);

object *rig_new_object(const char *class_name);
/* For the few that live as long as the process. */
object *rig_immortal(object *self);
object *rig_autorelease(object *self);
void rig_hold(object *holder, object *held);
/* The next argument, which must be a living object of this class. */
object *rig_object_argument(va_list arguments, const char *class_name);

#endif
