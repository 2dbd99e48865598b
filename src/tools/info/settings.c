/* The settings, with the values that the library has read. */

#include "info.h"

#include <string.h>

static const struct setting {
    const char *name, *fallback;
} settings[] = {
#define MS_SETTING(field, name, kind, fallback, choices, meaning) {name, fallback},
#include "util/settings.def"
#undef MS_SETTING
};

static const char *shown(const char *value)
{
    return *value ? value : "unset";
}

/* A launcher may pass variables to the ranks of one node only, so the others are compared. */
static void print_setting(FILE *section, const struct setting *setting)
{
    struct answer own = ask(MPI_COMM_WORLD, MPI_PROC_NULL, setting->name);
    struct answer first = own;

    MPI_Bcast(&first, sizeof first, MPI_BYTE, 0, MPI_COMM_WORLD);
    if (world_rank == 0) {
        fprintf(section, "  %-28s %s", setting->name, shown(own.text));
        if (strcmp(own.text, setting->fallback) != 0)
            fprintf(section, " (default: %s)", shown(setting->fallback));
        fputc('\n', section);
    } else if (strcmp(own.text, first.text) != 0) {
        fprintf(section, "  but rank %d has %s %s\n", world_rank, setting->name, shown(own.text));
    }
}

void settings_print(void)
{
    FILE *section = section_open("Settings");

    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        print_setting(section, &settings[i]);
    section_close(section);
}
