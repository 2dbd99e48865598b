/* Finds the leaps in a datatype, so that a call has few addresses to ask CUDA about. */
#include "config.h"

#include "datatype/layout.h"

#include "datatype/locate.h"
#include "util/list.h"
#include "util/memory.h"

/* What lies within a loop counts as one stretch. */
struct stretch {
    MPI_Aint first, last;
};

static int compare(const void *a, const void *b)
{
    MPI_Aint left = ((const struct stretch *)a)->first;
    MPI_Aint right = ((const struct stretch *)b)->first;

    return (left > right) - (left < right);
}

static int list_stretches(const struct ms_layout *layout, struct stretch **all, size_t *count)
{
    size_t room = 0;

    for (size_t at = 0; at < layout->size;) {
        struct ms_spot spot = ms_locate(layout->words, at);
        size_t more = MS_MIN(spot.more, (layout->size - at - spot.run) / spot.size);
        MPI_Aint first = layout->origin + spot.disp;
        MPI_Aint reach = (MPI_Aint)more * spot.stride;

        int err = ms_make_room(all, &room, *count, sizeof **all);
        if (err)
            return err;
        (*all)[(*count)++] = (struct stretch){first + MS_MIN(reach, 0),
                                              first + MS_MAX(reach, 0) + (MPI_Aint)spot.run - 1};
        at += spot.run + more * spot.size;
    }
    return MPI_SUCCESS;
}

int ms_layout_survey(struct ms_layout *layout)
{
    struct stretch *all = NULL;
    size_t count = 0;
    size_t room = 0;
    int err = list_stretches(layout, &all, &count);

    if (count)
        qsort(all, count, sizeof *all, compare);
    for (size_t i = 1; i < count && !err; i++) {
        if (all[i].first - all[i - 1].last >= MS_LEAP &&
            !(err = ms_make_room(&layout->landmarks, &room, layout->landmark_count + 1,
                                 sizeof(MPI_Aint)))) {
            layout->landmarks[layout->landmark_count++] = all[i - 1].last;
            layout->landmarks[layout->landmark_count++] = all[i].first;
        }
        all[i].last = MS_MAX(all[i].last, all[i - 1].last);
    }
    free(all);
    return err;
}
