/* Stands for a system that does not let a process make its read-only pages writable again. */
#include <errno.h>
#include <sys/mman.h>

int mprotect(void *addr, size_t len, int prot)
{
    (void)addr, (void)len, (void)prot;
    errno = EPERM;
    return -1;
}
