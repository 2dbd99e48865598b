/* A loaded program or shared library: its dynamic symbols, and the GOT entries of its imports. */
#ifndef MS_INTERPOSE_OBJECT_H
#define MS_INTERPOSE_OBJECT_H

#include <elf.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ms_object {
    const struct dl_phdr_info *info;
    const char *path; /* empty for the program */
    const char *strings;
    const Elf64_Sym *symbols;
    size_t symbol_count;
    const Elf64_Rela *calls, *pointers;
    size_t call_count, pointer_count;
};

struct ms_symbol {
    const char *name;
    bool defined;
    uintptr_t address; /* of one that is defined */
    size_t size;
};

/* Use an object only within the callback of dl_iterate_phdr() that gave info. */
struct ms_object ms_object_of(const struct dl_phdr_info *info);

bool ms_object_holds(const struct ms_object *object, const void *at);

struct ms_symbol ms_object_symbol(const struct ms_object *object, size_t index);

/* Gives what the GOT entry for a name should hold, or 0 to leave it. */
typedef uintptr_t ms_chooser(const char *name, const void *entry, const void *arg);

/* Makes the loader find a symbol that the object defines at another address. Returns an errno. */
int ms_object_redefine(const struct ms_object *object, ms_chooser *choose, const void *arg);

/* Returns an errno. */
int ms_object_rebind(const struct ms_object *object, ms_chooser *choose, const void *arg);

/* For the library's constructors: false if it has come by dlopen. */
bool ms_object_came_with_program(void);

#endif
