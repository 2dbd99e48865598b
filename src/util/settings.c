/* Parses the MPISTREAM_ variables. */
#include "config.h"

#include "util/settings.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "util/error.h"
#include "util/log.h"

enum kind {
    BOOL,
    UINT,
    SIZE,
    CHOICE,
    LIST
};

static const char *const expected[] = {
    [BOOL] = "1 or 0 (yes, no, on, off, true, false)",
    [UINT] = "a whole number",
    [SIZE] = "a size such as 65536, 64K or 64MiB",
    [CHOICE] = "one of: ",
    [LIST] = "up to 64 numbers with commas between, such as 0,0,1",
};

struct ms_settings ms_settings;

static const struct row {
    struct ms_setting *setting;
    const char *name;
    enum kind kind;
    const char *fallback;
    const char *choices;
} rows[] = {
#define MS_SETTING(field, name, kind, fallback, choices, meaning)                                  \
    {&ms_settings.field, name, kind, fallback, choices},
#include "util/settings.def"
#undef MS_SETTING
};

enum {
    ROWS = sizeof rows / sizeof *rows
};

/* The position of word among the space-separated words, or -1. */
static int word_index(const char *words, const char *word)
{
    for (int i = 0; *words; i++) {
        size_t length = strcspn(words, " ");
        if (length == strlen(word) && !strncasecmp(words, word, length))
            return i;
        words += length + (words[length] == ' ');
    }
    return -1;
}

int ms_settings_truth(const char *text)
{
    int index = word_index("0 1 no yes off on false true n y", text);
    return index < 0 ? -1 : index % 2;
}

/* Reads a number and the spaces around it. Gives what follows, or NULL. */
static const char *read_number(const char *text, size_t *value)
{
    char *rest;

    text += strspn(text, " \t");
    if (!isdigit((unsigned char)*text))
        return NULL;
    errno = 0;
    *value = strtoull(text, &rest, 10);
    return errno ? NULL : rest + strspn(rest, " \t");
}

static bool parse_size(const char *text, size_t *value)
{
    const char *unit = read_number(text, value);
    if (!unit)
        return false;
    if (!*unit || !strcasecmp(unit, "b"))
        return true;

    int index = word_index("k kb kib m mb mib g gb gib t tb tib", unit);
    int shift = 10 * (index / 3 + 1);
    if (index < 0 || *value > SIZE_MAX >> shift)
        return false;
    *value <<= shift;
    return true;
}

static bool parse_list(const char *text, struct ms_setting *out)
{
    for (out->value = 0; *text; text += *text == ',') {
        size_t item;
        text = read_number(text, &item);
        if (!text || (*text && *text != ',') || item > INT_MAX || out->value == MS_SETTING_LIST_MAX)
            return false;
        out->items[out->value++] = (int)item;
    }
    return true;
}

static bool parse(const struct row *row, const char *text)
{
    int index = -1;

    switch (row->kind) {
    case UINT:
        text = read_number(text, &row->setting->value);
        return text && !*text && row->setting->value <= INT_MAX;
    case SIZE:
        return parse_size(text, &row->setting->value);
    case LIST:
        return parse_list(text, row->setting);
    case BOOL:
        index = ms_settings_truth(text);
        break;
    case CHOICE:
        index = word_index(row->choices, text);
        if (index < 0 && ms_settings_truth(text) >= 0)
            index = word_index(row->choices, ms_settings_truth(text) ? "on" : "off");
        break;
    }
    row->setting->value = index < 0 ? 0 : (size_t)index;
    return index >= 0;
}

static void trim(const char *text, char *out, size_t room)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    snprintf(out, room, "%.*s", (int)length, text);
}

void ms_settings_warn_of_unknown(void)
{
    static const char prefix[] = "MPISTREAM_";

    for (char **entry = environ; *entry; entry++) {
        size_t length = strcspn(*entry, "=");
        bool known = strncmp(*entry, prefix, sizeof prefix - 1) != 0;
        for (int i = 0; i < ROWS && !known; i++)
            known = strlen(rows[i].name) == length && !strncmp(rows[i].name, *entry, length);
        if (!known)
            ms_warn("%.*s is not a setting and is ignored; check its spelling", (int)length,
                    *entry);
    }
}

int ms_settings_read(void)
{
    int err = MPI_SUCCESS;

    for (const struct row *row = rows; row < rows + ROWS; row++) {
        const char *given = getenv(row->name);
        char text[512];

        trim(given ? given : "", text, sizeof text);
        if (*text && parse(row, text))
            continue;
        if (*text)
            err = ms_fail(MPI_ERR_ARG, "%s is \"%s\", but must be %s%s", row->name, text,
                          expected[row->kind], row->choices);
        parse(row, row->fallback);
    }
    return err;
}
