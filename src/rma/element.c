/* Walks a datatype down to its leaves. */
#include "config.h"

#include "rma/element.h"

#include "util/memory.h"

struct contents {
    int combiner;
    MPI_Count int_count, address_count, large_count, type_count;
    int *ints;
    MPI_Aint *addresses;
    MPI_Count *large;
    MPI_Datatype *types;
};

#ifdef MS_HAVE_LARGE_COUNT
static void get_envelope(MPI_Datatype type, struct contents *c)
{
    PMPI_Type_get_envelope_c(type, &c->int_count, &c->address_count, &c->large_count,
                             &c->type_count, &c->combiner);
}

static void get_contents(MPI_Datatype type, struct contents *c)
{
    PMPI_Type_get_contents_c(type, c->int_count, c->address_count, c->large_count, c->type_count,
                             c->ints, c->addresses, c->large, c->types);
}
#else
static void get_envelope(MPI_Datatype type, struct contents *c)
{
    int ints, addresses, types;

    PMPI_Type_get_envelope(type, &ints, &addresses, &types, &c->combiner);
    c->int_count = ints;
    c->address_count = addresses;
    c->type_count = types;
}

static void get_contents(MPI_Datatype type, struct contents *c)
{
    PMPI_Type_get_contents(type, (int)c->int_count, (int)c->address_count, (int)c->type_count,
                           c->ints, c->addresses, c->types);
}
#endif

static int visit_children(struct contents *c, MPI_Datatype *element)
{
    int err = MPI_SUCCESS;

    for (MPI_Count i = 0; i < c->type_count; i++) {
        bool absent = c->combiner == MPI_COMBINER_STRUCT &&
                      !(c->large_count ? c->large[i + 1] : c->ints[i + 1]);
        struct contents child = {0};
        MPI_Count size = 0;

        PMPI_Type_size_x(c->types[i], &size);
        if (!err && size && !absent)
            err = ms_element_find(c->types[i], element);
        get_envelope(c->types[i], &child);
        if (child.type_count)
            PMPI_Type_free(&c->types[i]);
    }
    return err;
}

int ms_element_find(MPI_Datatype type, MPI_Datatype *element)
{
    struct contents c = {0};
    int err;

    get_envelope(type, &c);
    if (c.combiner == MPI_COMBINER_NAMED) {
        if (*element != MPI_DATATYPE_NULL && *element != type)
            return ms_fail(MPI_ERR_TYPE, "the datatypes of an accumulate must all be made of one "
                                         "predefined type");
        *element = type;
        return MPI_SUCCESS;
    }
    if (!c.type_count)
        return ms_fail(MPI_ERR_TYPE, "a type from MPI_Type_create_f90_* cannot be accumulated in "
                                     "this window; use the named type of that size");

    c.ints = ms_calloc((size_t)c.int_count, sizeof *c.ints);
    c.addresses = ms_calloc((size_t)c.address_count, sizeof *c.addresses);
    c.large = ms_calloc((size_t)c.large_count, sizeof *c.large);
    c.types = ms_calloc((size_t)c.type_count, sizeof(MPI_Datatype));
    if (c.ints && c.addresses && c.large && c.types) {
        get_contents(type, &c);
        err = visit_children(&c, element);
    } else {
        err = ms_fail(MPI_ERR_NO_MEM, "no host memory for a datatype");
    }
    free(c.ints);
    free(c.addresses);
    free(c.large);
    free(c.types);
    return err;
}
