// Preloaded into a node. While $DISK_FAULTS/hang exists every sync waits, and while
// $DISK_FAULTS/fail exists every sync fails, and adds its process and file to that file.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_switch(const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("DISK_FAULTS"), name);
    return open(path, O_WRONLY | O_APPEND);
}

static int sync_or_fault(long call, int file) {
    int fault;
    while ((fault = open_switch("hang")) >= 0) {
        close(fault);
        usleep(20000);
    }
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode) || (fault = open_switch("fail")) < 0) {
        return (int)syscall(call, file);
    }
    dprintf(fault, "%d %lu\n", getpid(), (unsigned long)about.st_ino);
    close(fault);
    errno = EIO;
    return -1;
}

int fsync(int file) { return sync_or_fault(SYS_fsync, file); }

int fdatasync(int file) { return sync_or_fault(SYS_fdatasync, file); }
