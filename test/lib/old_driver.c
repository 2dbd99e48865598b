/* For LD_AUDIT: hides the function by which drivers since CUDA 12.5 tell that a context is idle. */
#include <link.h>
#include <string.h>

// NOLINTBEGIN(readability-non-const-parameter, readability-inconsistent-declaration-parameter-name)

unsigned la_version(unsigned version)
{
    return version;
}

unsigned la_objopen(struct link_map *object, Lmid_t space, uintptr_t *cookie)
{
    (void)space, (void)cookie;
    return strstr(object->l_name, "libcuda.so") ? LA_FLG_BINDTO : 0;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from, uintptr_t *to,
                       unsigned *flags, const char *name)
{
    (void)index, (void)from, (void)to, (void)flags;
    return strcmp(name, "cuCtxRecordEvent") ? symbol->st_value : 0;
}

// NOLINTEND(readability-non-const-parameter, readability-inconsistent-declaration-parameter-name)
