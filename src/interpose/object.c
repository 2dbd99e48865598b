/* Reads the dynamic section of a loaded ELF object, and rewrites its GOT entries and symbols. */
#include "config.h"

#include "interpose/object.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

static const Elf64_Phdr *find_segment(const struct dl_phdr_info *info, uint32_t type)
{
    for (int i = 0; i < info->dlpi_phnum; i++)
        if (info->dlpi_phdr[i].p_type == type)
            return &info->dlpi_phdr[i];
    return NULL;
}

static const Elf64_Phdr *segment_at(const struct dl_phdr_info *info, uintptr_t at)
{
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            at - (info->dlpi_addr + segment->p_vaddr) < segment->p_memsz)
            return segment;
    }
    return NULL;
}

/* The loader adds the base to these entries only where it may write them. */
static const void *pointer_of(const struct dl_phdr_info *info, const Elf64_Dyn *entry)
{
    uintptr_t at = entry->d_un.d_ptr;

    return (const void *)(segment_at(info, at) ? at : info->dlpi_addr + at);
}

/* The table does not say how many symbols there are: its last chain ends with the last one. */
static size_t count_by_gnu_hash(const uint32_t *table)
{
    uint32_t bucket_count = table[0];
    uint32_t first_hashed = table[1];
    const uint32_t *buckets = table + 4 + 2 * (size_t)table[2];
    const uint32_t *chains = buckets + bucket_count;
    uint32_t last = 0;

    for (uint32_t i = 0; i < bucket_count; i++)
        if (buckets[i] > last)
            last = buckets[i];
    if (last < first_hashed)
        return first_hashed;
    while (!(chains[last - first_hashed] & 1))
        last++;
    return (size_t)last + 1;
}

/* The table of an object that exports nothing leaves out its imports too. */
static void count_imports(struct ms_object *object, const Elf64_Rela *entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ELF64_R_SYM(entries[i].r_info) >= object->symbol_count)
            object->symbol_count = ELF64_R_SYM(entries[i].r_info) + 1;
}

struct ms_object ms_object_of(const struct dl_phdr_info *info)
{
    struct ms_object object = {.info = info, .path = info->dlpi_name};
    const Elf64_Phdr *dynamic = find_segment(info, PT_DYNAMIC);
    size_t nameless = 0;

    for (const Elf64_Dyn *entry = dynamic ? (void *)(info->dlpi_addr + dynamic->p_vaddr) : NULL;
         entry && entry->d_tag != DT_NULL; entry++) {
        switch (entry->d_tag) {
        case DT_STRTAB:
            object.strings = pointer_of(info, entry);
            break;
        case DT_SYMTAB:
            object.symbols = pointer_of(info, entry);
            break;
        case DT_HASH:
            object.symbol_count = ((const uint32_t *)pointer_of(info, entry))[1];
            break;
        case DT_GNU_HASH:
            object.symbol_count = count_by_gnu_hash(pointer_of(info, entry));
            break;
        case DT_JMPREL:
            object.calls = pointer_of(info, entry);
            break;
        case DT_PLTRELSZ:
            object.call_count = entry->d_un.d_val / sizeof(Elf64_Rela);
            break;
        case DT_RELA:
            object.pointers = pointer_of(info, entry);
            break;
        case DT_RELASZ:
            object.pointer_count = entry->d_un.d_val / sizeof(Elf64_Rela);
            break;
        case DT_RELACOUNT:
            nameless = entry->d_un.d_val;
            break;
        default:
            break;
        }
    }
    if (!object.strings || !object.symbols)
        return (struct ms_object){.info = info, .path = info->dlpi_name};

    object.pointer_count = object.pointers ? object.pointer_count - nameless : 0;
    object.pointers = object.pointers ? object.pointers + nameless : NULL;
    object.call_count = object.calls ? object.call_count : 0;
    count_imports(&object, object.calls, object.call_count);
    count_imports(&object, object.pointers, object.pointer_count);
    return object;
}

bool ms_object_holds(const struct ms_object *object, const void *at)
{
    return segment_at(object->info, (uintptr_t)at);
}

struct ms_symbol ms_object_symbol(const struct ms_object *object, size_t index)
{
    const Elf64_Sym *symbol = &object->symbols[index];

    return (struct ms_symbol){.name = object->strings + symbol->st_name,
                              .defined = symbol->st_shndx != SHN_UNDEF,
                              .address = object->info->dlpi_addr + symbol->st_value,
                              .size = symbol->st_size};
}

struct patch {
    const struct ms_object *object;
    ms_chooser *choose;
    const void *arg;
    uintptr_t sealed; /* the pages that the loader made read-only after filling them */
    size_t sealed_bytes;
    bool unsealed;
};

static int store(struct patch *job, uintptr_t entry, uintptr_t target)
{
    const Elf64_Phdr *segment = segment_at(job->object->info, entry);

    if (!segment || !(segment->p_flags & PF_W))
        return EACCES;
    if (*(uintptr_t *)entry == target)
        return 0;
    if (entry - job->sealed < job->sealed_bytes && !job->unsealed) {
        if (mprotect((void *)job->sealed, job->sealed_bytes, PROT_READ | PROT_WRITE))
            return errno;
        job->unsealed = true;
    }
    *(volatile uintptr_t *)entry = target;
    return 0;
}

/* Whatever its type, a relocation against a function fills a word with the function's address. */
static int rebind_all(struct patch *job, const Elf64_Rela *entries, size_t count)
{
    int code = 0;

    for (size_t i = 0; i < count && !code; i++) {
        struct ms_symbol symbol = ms_object_symbol(job->object, ELF64_R_SYM(entries[i].r_info));
        uintptr_t at = job->object->info->dlpi_addr + entries[i].r_offset;
        uintptr_t target = job->choose(symbol.name, (void *)at, job->arg);
        if (target)
            code = store(job, at, target);
    }
    return code;
}

int ms_object_rebind(const struct ms_object *object, ms_chooser *choose, const void *arg)
{
    struct patch job = {.object = object, .choose = choose, .arg = arg};
    const Elf64_Phdr *relro = find_segment(object->info, PT_GNU_RELRO);

    if (relro) {
        uintptr_t pages = ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);
        uintptr_t start = object->info->dlpi_addr + relro->p_vaddr;
        job.sealed = start & pages;
        job.sealed_bytes = ((start + relro->p_memsz) & pages) - job.sealed;
    }

    int code = rebind_all(&job, object->calls, object->call_count);
    code = code ? code : rebind_all(&job, object->pointers, object->pointer_count);
    if (job.unsealed && mprotect((void *)job.sealed, job.sealed_bytes, PROT_READ) && !code)
        return errno;
    return code;
}

static int protection_of(const Elf64_Phdr *segment)
{
    return (segment->p_flags & PF_R ? PROT_READ : 0) | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
           (segment->p_flags & PF_X ? PROT_EXEC : 0);
}

static int protect_symbols(const struct ms_object *object, int more)
{
    uintptr_t start = (uintptr_t)object->symbols & ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);
    size_t bytes = (uintptr_t)(object->symbols + object->symbol_count) - start;
    int protection = protection_of(segment_at(object->info, (uintptr_t)object->symbols));

    return mprotect((void *)start, bytes, protection | more) ? errno : 0;
}

/* The loader adds the object's base to a symbol's value, and the sum may wrap around. */
int ms_object_redefine(const struct ms_object *object, ms_chooser *choose, const void *arg)
{
    Elf64_Sym *symbols = (Elf64_Sym *)object->symbols;
    bool is_writable = false;

    for (size_t i = 0; i < object->symbol_count; i++) {
        struct ms_symbol symbol = ms_object_symbol(object, i);
        uintptr_t target = symbol.defined ? choose(symbol.name, &symbols[i], arg) : 0;
        if (!target)
            continue;

        int code = is_writable ? 0 : protect_symbols(object, PROT_WRITE);
        if (code)
            return code;
        is_writable = true;
        symbols[i].st_value = target - object->info->dlpi_addr;
    }
    return is_writable ? protect_symbols(object, 0) : 0;
}

/* A library that dlopen brings in joins the global scope only after its constructors have run. */
bool ms_object_came_with_program(void)
{
    void *program = dlopen(NULL, RTLD_LAZY);

    if (!program)
        return false;
    bool found = dlsym(program, "MPIX_Comm_describe");
    dlclose(program);
    return found;
}
