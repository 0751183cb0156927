// Preloaded into a node. Each folder appears to be on a disk of 64 MiB that holds only its files.

#define _GNU_SOURCE
#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define BLOCK_BYTES 512
#define BLOCKS (64 * 1024 * 1024 / BLOCK_BYTES)

int statvfs(const char *path, struct statvfs *space) {
    DIR *folder = opendir(path);
    if (!folder) {
        return -1;
    }
    long used = 0;
    struct stat about;
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (fstatat(dirfd(folder), entry->d_name, &about, 0) == 0 && S_ISREG(about.st_mode)) {
            used += about.st_blocks;
        }
    }
    closedir(folder);
    memset(space, 0, sizeof *space);
    space->f_bsize = space->f_frsize = BLOCK_BYTES;
    space->f_blocks = BLOCKS;
    space->f_bfree = space->f_bavail = used < BLOCKS ? BLOCKS - used : 0;
    return 0;
}

// The two structures are the same on 64-bit machines.
int statvfs64(const char *path, struct statvfs64 *space) { return statvfs(path, (void *)space); }
