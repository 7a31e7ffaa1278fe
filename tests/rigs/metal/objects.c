#include "objects.h"

#include <stdlib.h>
#include <string.h>

typedef struct link {
    struct link *next;
    object *item;
} link;

static object *pool; /* the innermost; its part is the one around it */
static int living;

__attribute__((destructor)) static void report_leaks(void) { rig_log("living %d", living); }

object *rig_new_object(const char *class_name) {
    object *self = rig_new(sizeof *self);
    self->class_name = class_name, self->references = 1;
    living++;
    return self;
}

object *rig_immortal(object *self) { return living--, self; }

static void release(object *self) {
    if (--self->references) return;
    rig_destroy(self);
    living--;
    for (link *next, *held = self->held; held; held = next) {
        next = held->next;
        if (!held->item->references) rig_fail("a %s was released too often", held->item->class_name);
        release(held->item);
        free(held);
    }
}

void rig_hold(object *holder, object *held) {
    link *entry = rig_new(sizeof *entry);
    *entry = (link){holder->held, held};
    holder->held = entry;
    held->references++;
}

object *rig_autorelease(object *self) {
    if (!pool) rig_fail("a %s was made with no autorelease pool", self->class_name);
    rig_hold(pool, self);
    release(self);
    return self;
}

object *rig_object_argument(va_list arguments, const char *class_name) {
    object *given = va_arg(arguments, object *);
    if (!given || !given->references || strcmp(given->class_name, class_name) != 0)
        rig_fail("an argument is not a living %s", class_name);
    return given;
}

RIG_EXPORT void *objc_autoreleasePoolPush(void) {
    object *outer = pool;
    pool = rig_new_object("NSAutoreleasePool");
    pool->part = outer;
    return pool;
}

RIG_EXPORT void objc_autoreleasePoolPop(void *token) {
    object *inner = token;
    if (inner != pool) rig_fail("autorelease pools must nest");
    pool = inner->part;
    release(inner);
}

RIG_EXPORT const char *sel_registerName(const char *name) { return name; }

RIG_EXPORT object *objc_getClass(const char *name) {
    object *self = rig_immortal(rig_new_object("Class"));
    self->data = (void *)name;
    return self;
}

static double returned_double;

uintptr_t rig_return_double(double value) { return returned_double = value, 0; }

static uintptr_t send(object *self, const char *selector, va_list arguments) {
    if (!self) return 0;
    if (!self->references) rig_fail("%s was sent to a %s that is freed", selector, self->class_name);
    if (strcmp(selector, "retain") == 0) return self->references++, (uintptr_t)self;
    if (strcmp(selector, "release") == 0) return release(self), 0;
    if (strcmp(selector, "new") == 0) return (uintptr_t)rig_new_object(self->data);
    for (const method *m = rig_methods; m->selector; m++)
        if (strcmp(m->selector, selector) == 0 && strcmp(m->class_name, self->class_name) == 0)
            return m->call(self, arguments);
    rig_fail("a %s does not answer %s", self->class_name, selector);
}

/* On x86-64, this is returned in the two registers where callers look for a word and for a double. */
typedef struct {
    uintptr_t word;
    double real;
} either_result;

/* On x86-64, a variadic function finds its arguments where any other would. */
RIG_EXPORT either_result objc_msgSend(object *self, const char *selector, ...) {
    va_list arguments;
    va_start(arguments, selector);
    uintptr_t word = send(self, selector, arguments);
    va_end(arguments);
    return (either_result){word, returned_double};
}
