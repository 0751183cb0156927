// Preloaded into a process. Adds all that it reads, from a descriptor or out of TLS, to the file
// named for its process id in $WIRETAP.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static ssize_t record(const void *bytes, ssize_t length) {
    if (length > 0) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%d", getenv("WIRETAP"), getpid());
        int file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
        if (write(file, bytes, length) != length) {
            abort();
        }
        close(file);
    }
    return length;
}

ssize_t read(int file, void *bytes, size_t room) {
    return record(bytes, syscall(SYS_read, file, bytes, room));
}

ssize_t recv(int file, void *bytes, size_t room, int flags) {
    return record(bytes, syscall(SYS_recvfrom, file, bytes, room, flags, NULL, NULL));
}

int SSL_read_ex(void *session, void *bytes, size_t room, size_t *length) {
    int (*real)(void *, void *, size_t, size_t *) = dlsym(RTLD_NEXT, "SSL_read_ex");
    int has_read = real(session, bytes, room, length);
    record(bytes, has_read == 1 ? (ssize_t)*length : 0);
    return has_read;
}
