/* Finds the leaps in a datatype, so that a call has few addresses to ask CUDA about. */
#include "config.h"

#include "datatype/layout.h"

#include "datatype/locate.h"
#include "util/list.h"
#include "util/memory.h"

/* What lies within a loop counts as one range. */
struct range {
    MPI_Aint first, last;
};

static int compare(const void *a, const void *b)
{
    MPI_Aint left = ((const struct range *)a)->first;
    MPI_Aint right = ((const struct range *)b)->first;

    return (left > right) - (left < right);
}

static int list_stretches(const struct ms_layout *layout, struct range **all, size_t *count)
{
    size_t room = 0;

    for (size_t at = 0; at < layout->size;) {
        struct ms_location location = ms_locate(layout->words, at);
        size_t more = MS_MIN(location.more, (layout->size - at - location.run) / location.size);
        MPI_Aint first = layout->origin + location.disp;
        MPI_Aint reach = (MPI_Aint)more * location.stride;

        int err = ms_make_room(all, &room, *count, sizeof **all);
        if (err)
            return err;
        (*all)[(*count)++] = (struct range){first + MS_MIN(reach, 0),
                                            first + MS_MAX(reach, 0) + (MPI_Aint)location.run - 1};
        at += location.run + more * location.size;
    }
    return MPI_SUCCESS;
}

int ms_layout_find_landmarks(struct ms_layout *layout)
{
    struct range *all = NULL;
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
