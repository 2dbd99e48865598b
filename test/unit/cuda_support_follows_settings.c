/* engine/cuda_support.c against made-up MPIs. Each case spoils one thing in an MPI that takes
 * device memory, and the objection has to name it. The linker sends the look-ups here. */
#include "config.h"

#include <stdio.h>
#include <string.h>

#include "engine/cuda_support.h"
#include "unit.h"

static struct mpi {
    bool is_mpich, is_version_4, denies, is_off, has_not_started;
    const char *pml, *device;
    const char *transports, *devices;
    const char *lacks; /* a library or a parameter */
    int has_ucc, has_hcoll;
    bool ucc_lacks_cuda;
} mpi;

static struct {
    char before_name[84];
    char name[64];
} component;

static int query(void)
{
    return !mpi.denies;
}

static bool check_buffers(void)
{
    return !mpi.has_not_started;
}

static int succeed(void)
{
    return 0;
}

static void print_config(void *config, FILE *stream)
{
    (void)config;
    fprintf(stream, "UCX_ACC_DEVICES=%s\nUCX_SOCKADDR_AUX_TLS=ud\nUCX_TLS=%s\nUCX_ZCOPY=all\n",
            mpi.devices ? mpi.devices : "all", mpi.transports ? mpi.transports : "all");
}

static int lacks_memory(int type)
{
    return type && mpi.ucc_lacks_cuda;
}

static bool is_lacking(const char *name)
{
    return mpi.lacks && !strcmp(name, mpi.lacks);
}

static int find_parameter(const char *name, int *index)
{
    *index = !strcmp(name, "coll_hcoll_enable");
    return is_lacking(name) || !strcmp(name, "coll_accelerator_priority");
}

static int get_parameter(int index, int **value)
{
    *value = index ? &mpi.has_hcoll : &mpi.has_ucc;
    return 0;
}

void *made_up_dlopen(const char *name) __asm__("__wrap_dlopen");
int made_up_dlclose(void) __asm__("__wrap_dlclose");
void *made_up_dlsym(void *library, const char *name) __asm__("__wrap_dlsym");
int made_up_version(char *text) __asm__("__wrap_PMPI_Get_library_version");

void *made_up_dlopen(const char *name)
{
    return is_lacking(name) ? NULL : &mpi;
}

int made_up_dlclose(void)
{
    return 0;
}

void *made_up_dlsym(void *library, const char *name)
{
    static bool is_on;
    const struct {
        const char *name;
        void *address;
    } symbols[] = {
        {"MPIX_Query_cuda_support", __extension__(void *) query},
        {"mca_pml_base_selected_component", mpi.is_mpich ? NULL : &component},
        {"opal_cuda_support", &is_on},
        {"opal_cuda_check_bufs", mpi.is_version_4 ? __extension__(void *) check_buffers : NULL},
        {"mca_base_var_find_by_name", __extension__(void *) find_parameter},
        {"mca_base_var_get_value", __extension__(void *) get_parameter},
        {"ucp_config_read", __extension__(void *) succeed},
        {"ucp_config_print", __extension__(void *) print_config},
        {"ucp_config_release", __extension__(void *) succeed},
        {"ucc_mc_available", __extension__(void *) lacks_memory},
        {"ucc_ec_available", __extension__(void *) succeed}};

    (void)library;
    is_on = !mpi.is_off;
    for (int i = 0; i < COUNT_OF(symbols); i++)
        if (!strcmp(name, symbols[i].name))
            return symbols[i].address;
    return NULL;
}

int made_up_version(char *text)
{
    sprintf(text, "MPICH Device:\t%s\nMPICH configure: --without-ucx\n", mpi.device);
    return 0;
}

#define MESSAGES(word, ...) check(__LINE__, false, word, (struct mpi){__VA_ARGS__})
#define COLLECTIVES(word, ...) check(__LINE__, true, word, (struct mpi){.pml = "ob1", __VA_ARGS__})

static void check(int line, bool collectives, const char *word, struct mpi made_up)
{
    mpi = made_up;
    snprintf(component.name, sizeof component.name, "%s", mpi.pml ? mpi.pml : "");

    const char *objection = ms_cuda_support_check_messages(&mpi);
    if (collectives) {
        CHECK(!objection);
        objection = ms_cuda_support_check_collectives();
    }
    if (word ? !objection || !strstr(objection, word) : !!objection)
        unit_fail(__FILE__, line, "the objection is: %s", objection ? objection : "none");
}

static void open_mpi(void)
{
    MESSAGES(NULL, .pml = "ob1");
    MESSAGES(NULL, .pml = "ob1", .is_version_4 = true);
    MESSAGES(NULL, .pml = "ob1", .transports = "tcp", .lacks = "libuct_cuda.so.0");
    MESSAGES(NULL, .pml = "cm");
    MESSAGES("without CUDA", .pml = "ob1", .denies = true);
    MESSAGES("opal_cuda_support", .pml = "ob1", .is_version_4 = true, .is_off = true);
    MESSAGES("started", .pml = "ob1", .is_version_4 = true, .has_not_started = true);
    MESSAGES("PML", .pml = "cm", .is_version_4 = true);
    MESSAGES("PML", .pml = "pami");
}

static void ucx(void)
{
    MESSAGES(NULL, .pml = "ucx");
    MESSAGES(NULL, .pml = "ucx", .transports = "rc,cuda");
    MESSAGES(NULL, .pml = "ucx", .transports = "\\cuda_copy,sm");
    MESSAGES(NULL, .pml = "ucx", .transports = "^cuda_ipc,gdr_copy");
    MESSAGES("module", .pml = "ucx", .lacks = "libuct_cuda.so.0");
    MESSAGES("cannot be read", .pml = "ucx", .lacks = "libucp.so.0");
    MESSAGES("UCX_TLS", .pml = "ucx", .transports = "rc,sm,cuda_ipc");
    MESSAGES("UCX_TLS", .pml = "ucx", .transports = "^tcp,cuda");
    MESSAGES("UCX_TLS", .pml = "ucx", .transports = "^cuda_copy");
    MESSAGES("UCX_ACC_DEVICES", .pml = "ucx", .devices = "rocm_cpy");
}

static void mpich(void)
{
    MESSAGES(NULL, .is_mpich = true, .device = "ch4:ofi", .transports = "tcp");
    MESSAGES(NULL, .is_mpich = true, .device = "ch4:ucx");
    MESSAGES("turned off", .is_mpich = true, .device = "ch4:ofi", .denies = true);
    MESSAGES("UCX_TLS", .is_mpich = true, .device = "ch4:ucx", .transports = "tcp");
}

static void collectives(void)
{
    COLLECTIVES(NULL, .has_ucc = true);
    COLLECTIVES(NULL, .ucc_lacks_cuda = true, .transports = "tcp");
    COLLECTIVES("UCC", .has_ucc = true, .ucc_lacks_cuda = true);
    COLLECTIVES("UCC", .has_ucc = true, .lacks = "libucc.so.1");
    COLLECTIVES("UCX_TLS", .has_ucc = true, .transports = "tcp");
    COLLECTIVES("HCOLL", .has_hcoll = true);
    COLLECTIVES("reductions", .lacks = "coll_cuda_priority");
}

int main(void)
{
    RUN(open_mpi, 1);
    RUN(ucx, 1);
    RUN(mpich, 1);
    RUN(collectives, 1);
    return 0;
}
