/* What a machine has: what `tenon devices` prints, and what a server tells each client. */
#ifndef TN_REMOTE_REPORT_H
#define TN_REMOTE_REPORT_H

#include <tenon/remote.h>

#include "remote/channel.h"

enum { TN_MAX_DEVICES = 40 };

typedef struct {
    tn_remote_device device;
    tn_device_info info;
    char api[16], name[256], status[32], problem[1024];
} tn_report_row;

/* `info` points into the rest, so a report stays where it was started. */
typedef struct {
    tn_remote_info info;
    char version[32], arch[32], features[512];
    const tn_remote_device *devices[TN_MAX_DEVICES];
    tn_report_row rows[TN_MAX_DEVICES];
} tn_report;

/* With this machine's CPU, and no devices. */
void tn_report_start(tn_report *report);
/* Opens each of an API's devices, which a process that will fork must not do. */
void tn_report_add_api(tn_report *report, const char *api);
void tn_report_add_broken_api(tn_report *report, const char *api, const char *problem);

/* As a WELCOME. */
bool tn_send_report(tn_channel *ch, const tn_report *report);
bool tn_read_report(tn_channel *ch, tn_report *report);

#endif
