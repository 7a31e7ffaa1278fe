/* A report on a machine's CPU and devices. `tenon devices` prints one, and a server sends one to each client. */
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

/* `info` points into the other fields, so a report must not be copied or moved. */
typedef struct {
    tn_remote_info info;
    char version[32], arch[32], features[512];
    const tn_remote_device *devices[TN_MAX_DEVICES];
    tn_report_row rows[TN_MAX_DEVICES];
} tn_report;

/* Initializes a report with this machine's CPU, and no devices. */
void tn_report_start(tn_report *report);
/* Adds an API's devices. This opens them, so a process that will fork later must not call it. */
void tn_report_add_api(tn_report *report, const char *api);
void tn_report_add_broken_api(tn_report *report, const char *api, const char *problem);

/* These write and read a report as a WELCOME frame. */
bool tn_send_report(tn_channel *ch, const tn_report *report);
bool tn_read_report(tn_channel *ch, tn_report *report);

#endif
