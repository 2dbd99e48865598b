/* An MPI datatype, flattened once and cached. A layout outlives the handle that it came from. */
#ifndef MS_DATATYPE_LAYOUT_H
#define MS_DATATYPE_LAYOUT_H

#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Pieces that are this far apart may be in different kinds of memory. */
enum {
    MS_LEAP = 2 << 20
};

struct ms_layout {
    atomic_int refs; /* not counted for a predefined type */
    bool predefined;
    bool is_run;    /* one element is contiguous */
    bool is_nested; /* it has loops alone, and few enough that the kernels need no search */
    size_t size;
    MPI_Datatype element; /* the predefined type that it is made of; null if there are several */
    size_t element_size;  /* of that, or 0 */
    _Atomic(MPI_Datatype) byte_type; /* 0 until it is asked for */
    MPI_Aint extent, true_lb, true_extent;
    MPI_Aint origin; /* of the words' displacements, from the buffer's address */
    unsigned unit;   /* 1 to 16: divides every displacement and run */
    /* In a type with addresses: the bytes on both sides of each leap, from the buffer's address. */
    MPI_Aint *landmarks;
    size_t landmark_count;

    size_t word_count;
    int64_t *words;                          /* see locate.h */
    _Atomic(struct ms_layout_copy *) copies; /* on devices: see device/buffer.h */
    void (*drop_copies)(struct ms_layout *layout);
};

/* The cached layout of a type, if there is one. It lasts as long as the handle. */
struct ms_layout *ms_layout_peek(MPI_Datatype type);

/* The same, made if need be. Refuses a handle that is invalid or not committed. */
int ms_layout_find(MPI_Datatype type, struct ms_layout **layout);

/* Of a valid handle. */
bool ms_type_is_predefined(MPI_Datatype type);

/* Fills a zeroed layout. The caller frees its arrays, also after a failure. */
int ms_flatten(MPI_Datatype type, struct ms_layout *layout);

/* Sets the landmarks of a layout that has its words. */
int ms_layout_find_landmarks(struct ms_layout *layout);

/* A committed type that has the layout's bytes in the same places, but only MPI_BYTE in its
 * signature. A receive with it takes a message of any length. The caller frees it. */
int ms_layout_make_byte_type(const struct ms_layout *layout, MPI_Datatype *type);

/* The same, for a cached layout. It lasts as long as the layout's own handle. */
int ms_layout_find_byte_type(struct ms_layout *layout, MPI_Datatype *type);

/* Both take NULL. */
void ms_layout_retain(struct ms_layout *layout);
void ms_layout_release(struct ms_layout *layout);

/* For a handle that the program is about to free. */
void ms_layout_forget(MPI_Datatype type);

void ms_layout_forget_all(void);

/* The bytes that count elements touch, as the lowest offset from the buffer's address and a length.
 */
void ms_layout_span(const struct ms_layout *layout, size_t count, MPI_Aint *low, size_t *length);

/* Copy packed bytes [skip, skip + bytes) of host memory out of, or into, their places. */
void ms_layout_gather(const int64_t *words, const char *base, size_t skip, size_t bytes,
                      char *flat);
void ms_layout_scatter(const int64_t *words, char *base, size_t skip, size_t bytes,
                       const char *flat);

#endif
