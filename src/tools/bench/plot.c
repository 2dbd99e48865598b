/* Draws the time of a step against its size, on logarithmic axes. Peers' lines are dashed. */

#include "bench.h"

#include <math.h>

enum {
    WIDTH = 460, /* of a panel */
    HEIGHT = 320,
    LEFT = 60, /* its margins */
    RIGHT = 30,
    TOP = 36,
    BOTTOM = 44,
    COLUMNS = 2,
    HEADING = 56,
    KEY_WIDTH = 100,
    LABEL_WIDTH = 48
};

/* By the method's place in its table, so that it has one color in every picture. */
static const char *const colors[] = {"#0b5cad", "#3aa0e8", "#7048b8", "#0f8b8d",
                                     "#c2408c", "#b8541a", "#6b6b6b", "#2f7d1e",
                                     "#86b817", "#144d0a", "#c9a400", "#d11a1a"};

/* The rows of one operation, from the smallest size up, and the powers of ten that their times
 * span. */
struct panel {
    const struct row *rows[MAX_CHOICES];
    int count;
    double least_time, most_time;
};

void format_size(size_t bytes, char text[32])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    int unit = 0;

    for (; unit < 3 && bytes % 1024 == 0; unit++)
        bytes /= 1024;
    snprintf(text, 32, "%zu %s", bytes, units[unit]);
}

/* The logarithm of the microseconds; NAN without a right result. */
static double height_of(const struct timing *cell)
{
    return cell->median > 0 && !cell->wrong ? log10(cell->median * 1e6) : NAN;
}

static struct panel gather(const struct row *rows, const struct row *end, int method_count)
{
    struct panel panel = {.least_time = NAN, .most_time = NAN};

    for (const struct row *row = rows; row < end && panel.count < MAX_CHOICES &&
                                       row->workload.operation == rows->workload.operation;
         row++) {
        int at = panel.count++;
        for (; at && panel.rows[at - 1]->workload.bytes > row->workload.bytes; at--)
            panel.rows[at] = panel.rows[at - 1];
        panel.rows[at] = row;

        for (int i = 0; i < method_count; i++) {
            panel.least_time = fmin(panel.least_time, floor(height_of(&row->cells[i])));
            panel.most_time = fmax(panel.most_time, floor(height_of(&row->cells[i])) + 1);
        }
    }
    return panel;
}

static double x_of(const struct panel *panel, int index)
{
    double least = log((double)panel->rows[0]->workload.bytes);
    double span = log((double)panel->rows[panel->count - 1]->workload.bytes) - least;
    double part = span > 0 ? (log((double)panel->rows[index]->workload.bytes) - least) / span : 0.5;

    return LEFT + part * (WIDTH - LEFT - RIGHT);
}

static double y_of(const struct panel *panel, double height)
{
    return TOP + (panel->most_time - height) / (panel->most_time - panel->least_time) *
                     (HEIGHT - TOP - BOTTOM);
}

static const char *color_of(const struct method *method)
{
    return colors[(size_t)(method - methods) % (sizeof colors / sizeof *colors)];
}

/* The caller adds the points, and closes it. */
static void open_line(FILE *file, const struct method *method)
{
    fprintf(file, "<polyline fill='none' stroke='%s' stroke-width='2'%s points='", color_of(method),
            method->peer ? " stroke-dasharray='6 3'" : "");
}

static void draw_axes(FILE *file, const struct panel *panel)
{
    double free_from = 0;
    char size[32];

    for (int step = 0; step <= panel->most_time - panel->least_time; step++) {
        double y = y_of(panel, panel->least_time + step);
        fprintf(file, "<path d='M%d %.0fH%d' stroke='#ddd'/>", LEFT, y, WIDTH - RIGHT);
        fprintf(file, "<text x='%d' y='%.0f' text-anchor='end'>%.10g</text>\n", LEFT - 8, y + 4,
                pow(10, panel->least_time + step));
    }
    for (int i = 0; i < panel->count; i++) {
        if (x_of(panel, i) < free_from)
            continue;
        format_size(panel->rows[i]->workload.bytes, size);
        fprintf(file, "<text x='%.0f' y='%d' text-anchor='middle'>%s</text>\n", x_of(panel, i),
                HEIGHT - BOTTOM + 18, size);
        free_from = x_of(panel, i) + LABEL_WIDTH;
    }
}

static void draw_method(FILE *file, const struct panel *panel, const struct method *method,
                        int column)
{
    open_line(file, method);
    for (int i = 0; i < panel->count; i++)
        if (!isnan(height_of(&panel->rows[i]->cells[column])))
            fprintf(file, "%.1f,%.1f ", x_of(panel, i),
                    y_of(panel, height_of(&panel->rows[i]->cells[column])));
    fputs("'/>\n", file);

    for (int i = 0; i < panel->count; i++) {
        const struct timing *cell = &panel->rows[i]->cells[column];
        if (!isnan(height_of(cell)))
            fprintf(
                file,
                "<circle cx='%.1f' cy='%.1f' r='2.5' fill='%s'><title>%s %.1f</title></circle>\n",
                x_of(panel, i), y_of(panel, height_of(cell)), color_of(method), method->name,
                cell->median * 1e6);
    }
}

static void draw_heading(FILE *file, int panels, const struct options *options)
{
    int width = WIDTH * (panels < COLUMNS ? panels : COLUMNS);

    if (width < LEFT + KEY_WIDTH * options->method_count)
        width = LEFT + KEY_WIDTH * options->method_count;
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' "
            "font-family='sans-serif' font-size='12'>\n"
            "<rect width='100%%' height='100%%' fill='#fff'/>\n"
            "<text x='%d' y='20' font-size='14'>µs per step, %d rank%s on %s</text>\n",
            width, HEADING + HEIGHT * ((panels + COLUMNS - 1) / COLUMNS), LEFT, job.ranks,
            job.ranks == 1 ? "" : "s", job.device->name());
    for (int i = 0, x = LEFT; i < options->method_count; i++, x += KEY_WIDTH) {
        open_line(file, options->methods[i]);
        fprintf(file, "%d,42 %d,42'/><text x='%d' y='46'>%s</text>\n", x, x + 24, x + 28,
                options->methods[i]->name);
    }
}

void plot_rows(FILE *file, const struct row *rows, int count, const struct options *options)
{
    int panels = 0;

    for (int at = 0; at < count; panels++)
        at += gather(rows + at, rows + count, 0).count;
    draw_heading(file, panels, options);

    for (int at = 0, index = 0; at < count; index++) {
        struct panel panel = gather(rows + at, rows + count, options->method_count);

        fprintf(file, "<g transform='translate(%d %d)'>\n", index % COLUMNS * WIDTH,
                HEADING + index / COLUMNS * HEIGHT);
        fprintf(file, "<text x='%d' y='%d' font-weight='bold'>%s</text>\n", LEFT, TOP - 12,
                rows[at].workload.operation->name);
        draw_axes(file, &panel);
        for (int i = 0; i < options->method_count; i++)
            draw_method(file, &panel, options->methods[i], i);
        fputs("</g>\n", file);
        at += panel.count;
    }
    fputs("</svg>\n", file);
}
