/* The command line. */

#include "bench.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Keeps every count of floats within an int. */
#define MAX_SIZE ((size_t)4 << 30)

static const char usage[] =
    "Usage: mpiexec -n N mpistream-bench [COMMAND] [OPTION...]\n"
    "Time steps of one tiny kernel and one operation on floats, and check their results.\n"
    "\n"
    "  -o, --ops LIST       operations, separated by commas (default: all)\n"
    "  -m, --methods LIST   methods (default: all that can run here). With peers alone the\n"
    "                       library is not initialized, and MPI runs single-threaded\n"
    "  -s, --sizes LIST     bytes, with K, M or G for powers of 1024 (default: 8,8K,1M,64M)\n"
    "  -t, --time SECONDS   time for each cell, which takes at least two steps (default: 0.15)\n"
    "  -r, --repeats N      samples that the median is taken of, if time allows (default: 5)\n"
    "  -g, --graph-steps N  steps in one graph; 1 for sizes over 1M (default: 10)\n"
    "      --csv FILE       also write CSV; with -, write it in place of the table\n"
    "      --plot FILE      also draw time against size, as SVG, with a panel for each operation\n"
    "      --cpu            use a cpu stream even if there is a GPU\n"
    "  -h, --help           print this text\n"
    "      --version        print the version\n"
    "\n"
    "The exit status is 1 if a result was wrong, and 2 for a bad command line.\n";

void options_print_help(void)
{
    fputs(usage, stdout);
    puts("\nCommands:");
    for (const struct command *command = commands; command->name; command++)
        printf("  %-16s%s\n", command->name, command->summary);
    puts("\nOperations:");
    for (const struct operation *operation = operations; operation->name; operation++)
        printf("  %-16s%s\n", operation->name, operation->summary);
    puts("\nMethods:");
    for (const struct method *method = methods; method->name; method++)
        printf("  %-19s%s\n", method->name, method->summary);
}

__attribute__((format(printf, 2, 3))) static bool refuse(struct options *options,
                                                         const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(options->problem, sizeof options->problem, format, args);
    va_end(args);
    return false;
}

static bool set_command(const char *name, struct options *options)
{
    for (const struct command *command = commands; command->name; command++) {
        if (strcmp(name, command->name) == 0) {
            options->command = command;
            return true;
        }
    }
    return refuse(options, "unknown command '%s'", name);
}

static bool set_operation(const char *name, int index, struct options *options)
{
    options->operations[index] = operation_find(name);
    return options->operations[index] || refuse(options, "unknown operation '%s'", name);
}

static bool set_method(const char *name, int index, struct options *options)
{
    for (const struct method *method = methods; method->name; method++) {
        if (strcmp(name, method->name) == 0) {
            options->methods[index] = method;
            return true;
        }
    }
    return refuse(options, "unknown method '%s'", name);
}

static bool set_size(const char *text, int index, struct options *options)
{
    static const char *const units[][3] = {
        {"", "B", "B"}, {"K", "KB", "KiB"}, {"M", "MB", "MiB"}, {"G", "GB", "GiB"}};
    char *unit;
    unsigned long long number = strtoull(text, &unit, 10);

    for (int power = 0; power < 4; power++) {
        for (int spelling = 0; spelling < 3; spelling++) {
            size_t bytes = number << (10 * power);

            if (strcasecmp(unit, units[power][spelling]) == 0 && number > 0 &&
                number <= MAX_SIZE >> (10 * power) && bytes % sizeof(float) == 0) {
                options->sizes[index] = bytes;
                return true;
            }
        }
    }
    return refuse(options, "size '%s' is not a multiple of 4 bytes from 4 to 4G", text);
}

static bool add_list(char *list, bool (*set)(const char *, int, struct options *),
                     struct options *options, int *count)
{
    while (list) {
        if (*count == MAX_CHOICES)
            return refuse(options, "a list may have at most %d entries", MAX_CHOICES);
        if (!set(strsep(&list, ","), (*count)++, options))
            return false;
    }
    return true;
}

static bool set_count(const char *name, const char *text, int max, struct options *options,
                      int *count)
{
    char *end;
    long value = strtol(text, &end, 10);

    if (*end || value < 1 || value > max)
        return refuse(options, "%s takes a number from 1 to %d, not '%s'", name, max, text);
    *count = (int)value;
    return true;
}

static bool set_seconds(const char *text, struct options *options)
{
    char *end;

    options->seconds = strtod(text, &end);
    return (!*end && options->seconds > 0 && options->seconds <= 3600) ||
           refuse(options, "--time takes seconds, above 0 and up to 3600, not '%s'", text);
}

static bool set_option(int key, char *value, const char *word, struct options *options)
{
    switch (key) {
    case 'o':
        return add_list(value, set_operation, options, &options->operation_count);
    case 'm':
        return add_list(value, set_method, options, &options->method_count);
    case 's':
        return add_list(value, set_size, options, &options->size_count);
    case 't':
        return set_seconds(value, options);
    case 'r':
        return set_count("--repeats", value, MAX_REPEATS, options, &options->repeats);
    case 'g':
        return set_count("--graph-steps", value, 1000, options, &options->graph_steps);
    case 'c':
        options->csv = value;
        return true;
    case 'p':
        options->plot = value;
        return true;
    case 'C':
        options->cpu = true;
        return true;
    case ':':
        return refuse(options, "%s needs a value", word);
    default:
        return optopt && strncmp(word, "--", 2) != 0
                   ? refuse(options, "unknown option '-%c'", optopt)
                   : refuse(options, "unknown option '%s'", word);
    }
}

enum verdict options_parse(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {
        {"ops", required_argument, NULL, 'o'},     {"methods", required_argument, NULL, 'm'},
        {"sizes", required_argument, NULL, 's'},   {"time", required_argument, NULL, 't'},
        {"repeats", required_argument, NULL, 'r'}, {"graph-steps", required_argument, NULL, 'g'},
        {"csv", required_argument, NULL, 'c'},     {"plot", required_argument, NULL, 'p'},
        {"cpu", no_argument, NULL, 'C'},           {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},       {0},
    };

    *options =
        (struct options){.command = commands, .seconds = 0.15, .repeats = 5, .graph_steps = 10};
    for (int key; (key = getopt_long(argc, argv, ":o:m:s:t:r:g:h", known, NULL)) != -1;) {
        if (key == 'h')
            return OPTIONS_HELP;
        if (key == 'V')
            return OPTIONS_VERSION;
        if (!set_option(key, optarg, argv[optind - 1], options))
            return OPTIONS_BAD;
    }

    if (optind < argc && !set_command(argv[optind++], options))
        return OPTIONS_BAD;
    if (optind < argc) {
        refuse(options, "unexpected argument '%s'", argv[optind]);
        return OPTIONS_BAD;
    }
    if (options->plot && options->command != commands) {
        refuse(options, "--plot is for the command steps, not %s", options->command->name);
        return OPTIONS_BAD;
    }
    return OPTIONS_RUN;
}
