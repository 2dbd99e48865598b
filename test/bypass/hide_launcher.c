/* Preloaded, this hides the variables of PMI and PMIx from the library, and from nothing else. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *getenv(const char *name)
{
    size_t length = strlen(name);
    Dl_info caller;

    if (!strncmp(name, "PMI", strlen("PMI")) && dladdr(__builtin_return_address(0), &caller) &&
        strstr(caller.dli_fname, "libmpistream"))
        return NULL;
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=')
            return *entry + length + 1;
    return NULL;
}
