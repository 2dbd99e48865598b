/* An MPI's query of CUDA support leaves out the libraries below it, and in Open MPI 4 its own
 * settings. These are asked by name, since a build for the standard ABI may meet any of them. */
#include "config.h"

#include "engine/cuda_support.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIND(type, library, name) (__extension__(type) dlsym(library, name))

enum {
    MPICH_CUDA = 0, /* MPIX_GPU_SUPPORT_CUDA */
    UCS_CONFIG_PRINT_CONFIG = 1,
    UCC_MEMORY_TYPE_HOST = 0,
    UCC_MEMORY_TYPE_CUDA = 1,
    UCC_EE_CUDA_STREAM = 0
};

/* How every component of Open MPI's begins, since 1.9. */
struct mca_component {
    int mca_version[3];
    char project[16];
    int project_version[3];
    char framework[32];
    int framework_version[3];
    char name[64];
};

/* A handle that stays valid while the MPI has the library loaded, or NULL. */
static void *find_loaded(const char *soname)
{
    void *library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);

    if (library)
        dlclose(library);
    return library;
}

/* MPICH has both queries, and in some builds of 3.4 the second fails an assertion. */
static bool claims_support(void)
{
    int (*general)(int, int *) = FIND(int (*)(int, int *), RTLD_NEXT, "MPIX_GPU_query_support");
    int (*for_cuda)(void) = FIND(int (*)(void), RTLD_NEXT, "MPIX_Query_cuda_support");
    int is_supported = 0;

    if (general)
        return !general(MPICH_CUDA, &is_supported) && is_supported;
    return for_cuda && for_cuda();
}

/* UCX's settings from its files and the environment, one a line. The caller frees them. */
static char *read_ucx_settings(const char *prefix)
{
    void *ucp = find_loaded("libucp.so.0");
    void *config;
    char *text = NULL;
    size_t length;

    if (!ucp || FIND(signed char (*)(const char *, const char *, void **), ucp,
                     "ucp_config_read")(prefix, NULL, &config))
        return NULL;

    FILE *stream = open_memstream(&text, &length);
    if (stream) {
        FIND(void (*)(void *, FILE *, const char *, int), ucp, "ucp_config_print")
        (config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
        fclose(stream);
    }
    FIND(void (*)(void *), ucp, "ucp_config_release")(config);
    return text;
}

/* Whether a setting's list, of what to use or after a ^ of what to leave out, allows a transport or
 * device that has these names. */
static bool ucx_allows(const char *settings, const char *key, const char *const *names)
{
    const char *item = strstr(settings, key);
    bool is_listed = false;

    if (!item)
        return false;
    item += strlen(key);

    bool excludes = *item == '^';
    item += excludes;
    do {
        item += *item == '\\';
        size_t length = strcspn(item, ",\n");
        for (const char *const *name = names; *name; name++)
            is_listed = is_listed || (strlen(*name) == length && !strncmp(item, *name, length));
        item += length;
    } while (*item++ == ',');
    return is_listed != excludes;
}

/* UCX recognizes device memory only with its transport cuda_copy. */
static const char *check_ucx(const char *prefix)
{
    static const char *const transport[] = {"all", "cuda", "cuda_copy", NULL};
    static const char *const device[] = {"all", "cuda", NULL};

    if (!find_loaded("libuct_cuda.so.0"))
        return "UCX has not loaded its CUDA module";

    char *settings = read_ucx_settings(prefix);
    const char *objection = NULL;
    if (!settings)
        objection = "UCX's settings cannot be read";
    else if (!ucx_allows(settings, "UCX_TLS=", transport))
        objection = "UCX_TLS leaves out cuda_copy";
    else if (!ucx_allows(settings, "UCX_ACC_DEVICES=", device))
        objection = "UCX_ACC_DEVICES leaves out cuda";
    free(settings);
    return objection;
}

/* NULL unless the MPI is Open MPI. */
static const struct mca_component *find_pml(void)
{
    return dlsym(RTLD_NEXT, "mca_pml_base_selected_component");
}

/* Open MPI 4 starts CUDA only with some of its transports, and has the function that shows it.
 * Open MPI 5 stages by itself for an MTL that cannot take device memory. */
static const char *check_open_mpi(const char *pml, const void *at)
{
    const bool *is_on = dlsym(RTLD_NEXT, "opal_cuda_support");
    bool (*version_4_knows)(const void *, const void *) =
        FIND(bool (*)(const void *, const void *), RTLD_NEXT, "opal_cuda_check_bufs");

    if (!is_on || !*is_on)
        return "Open MPI's opal_cuda_support is off";

    const char *objection = strcmp(pml, "ucx") ? NULL : check_ucx("MPI");
    if (objection)
        return objection;
    if (version_4_knows && !version_4_knows(at, at))
        return "none of Open MPI's transports has started CUDA";
    if (!strcmp(pml, "ucx") || !strcmp(pml, "ob1") || (!strcmp(pml, "cm") && !version_4_knows))
        return NULL;
    return "Open MPI's PML is not one that is known to take device memory";
}

static bool is_mpich_over_ucx(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;

    PMPI_Get_library_version(version, &length);

    char *device = strstr(version, "Device:");
    if (device)
        device[strcspn(device, "\n")] = '\0';
    return device && strstr(device, "ucx");
}

const char *ms_cuda_support_check_messages(const void *at)
{
    const struct mca_component *pml = find_pml();

    if (!claims_support())
        return "it was built without CUDA, or has that turned off";
    if (pml)
        return check_open_mpi(pml->name, at);
    return is_mpich_over_ucx() ? check_ucx(NULL) : NULL;
}

/* An integer parameter of Open MPI's, or NULL if its component is not open. */
static const int *find_parameter(const char *name)
{
    int (*find)(const char *, int *) =
        FIND(int (*)(const char *, int *), RTLD_NEXT, "mca_base_var_find_by_name");
    int (*get)(int, const int **, void *, void *) =
        FIND(int (*)(int, const int **, void *, void *), RTLD_NEXT, "mca_base_var_get_value");
    const int *value = NULL;
    int index;

    return find && get && !find(name, &index) && !get(index, &value, NULL, NULL) ? value : NULL;
}

/* UCC is in use if it has started its component for host memory. It has a UCX of its own. */
static const char *check_ucc(void)
{
    void *ucc = find_loaded("libucc.so.1");
    int (*lacks_memory)(int) = ucc ? FIND(int (*)(int), ucc, "ucc_mc_available") : NULL;
    int (*lacks_executor)(int) = ucc ? FIND(int (*)(int), ucc, "ucc_ec_available") : NULL;
    const int *is_enabled = find_parameter("coll_ucc_enable");

    if (!is_enabled || !*is_enabled || (lacks_memory && lacks_memory(UCC_MEMORY_TYPE_HOST)))
        return NULL;
    if (!lacks_memory || lacks_memory(UCC_MEMORY_TYPE_CUDA) || !lacks_executor ||
        lacks_executor(UCC_EE_CUDA_STREAM))
        return "UCC has not started its CUDA components";
    return check_ucx(NULL);
}

const char *ms_cuda_support_check_collectives(void)
{
    if (!find_pml())
        return NULL;

    const int *has_hcoll = find_parameter("coll_hcoll_enable");
    if (has_hcoll && *has_hcoll)
        return "HCOLL is on, and does not say whether it has CUDA";
    if (!find_parameter("coll_cuda_priority") && !find_parameter("coll_accelerator_priority"))
        return "Open MPI runs without its component for reductions of device memory";
    return check_ucc();
}
