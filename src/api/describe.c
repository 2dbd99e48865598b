/* MPIX_Comm_describe: the settings in force, and what the library has found out. */
#include "config.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "api/init.h"
#include "comm/comm.h"
#include "engine/engine.h"
#include "transport/obstacle.h"
#include "transport/reach.h"
#include "util/error.h"
#include "util/export.h"
#include "util/settings.h"
#include "util/wait.h"

__attribute__((format(printf, 3, 4))) static void put(MPI_Info info, const char *key,
                                                      const char *format, ...)
{
    char text[MPI_MAX_INFO_VAL];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (*text) /* Open MPI refuses an empty value */
        PMPI_Info_set(info, key, text);
}

struct row {
    const char *name, *choices;
    const struct ms_setting *setting;
};

/* One for each kind of setting. Each writes what the parser would read back. */
static void put_UINT(MPI_Info info, struct row row)
{
    put(info, row.name, "%zu", row.setting->value);
}

static void put_BOOL(MPI_Info info, struct row row)
{
    put_UINT(info, row);
}

static void put_SIZE(MPI_Info info, struct row row)
{
    static const char *const units[] = {"", "KiB", "MiB", "GiB"};
    size_t value = row.setting->value;
    int power = 0;

    for (; power < 3 && value && value % 1024 == 0; power++)
        value /= 1024;
    put(info, row.name, "%zu%s", value, units[power]);
}

static void put_CHOICE(MPI_Info info, struct row row)
{
    const char *word = row.choices;

    for (size_t i = 0; i < row.setting->value; i++)
        word += strcspn(word, " ") + 1;
    put(info, row.name, "%.*s", (int)strcspn(word, " "), word);
}

static void put_LIST(MPI_Info info, struct row row)
{
    char text[MS_SETTING_LIST_MAX * sizeof ",2147483647"] = "";
    char *end = text;

    for (size_t i = 0; i < row.setting->value; i++)
        end += sprintf(end, "%s%d", i ? "," : "", row.setting->items[i]);
    put(info, row.name, "%s", text);
}

static void put_settings(MPI_Info info)
{
#define MS_SETTING(field, name, kind, fallback, choices, meaning)                                  \
    put_##kind(info, (struct row){name, choices, &ms_settings.field});
#include "util/settings.def"
#undef MS_SETTING
}

static void put_resources(MPI_Info info, const struct ms_stream *stream)
{
    put(info, "crowded", "%s", ms_crowded ? "true" : "false");
    if (!stream || !stream->device)
        return;
    put(info, "side_by_side", "%s", stream->device->side_by_side ? "true" : "false");
    put(info, "device_sharers", "%u", ms_endpoint_sharers(stream->device));
}

static const char *find_place(const struct ms_endpoint *peer, const struct ms_device *device)
{
    if (!peer->inbox)
        return "another node";
    if (!device || !peer->inbox->has_device[device->ops->index])
        return "this node";
    return ms_reach_shares_gpu(peer, device) ? "this GPU" : "another GPU";
}

static const char *find_remedy(const struct ms_endpoint *peer, const struct ms_device *device,
                               enum ms_path path)
{
    if (path == MS_PATH_RELAYED)
        return "use cudaMalloc memory within MPISTREAM_MAP_LIMIT, and leave MPISTREAM_MAP_BUFFERS "
               "on";

    const char *obstacle = path == MS_PATH_HOST ? ms_obstacle_find(peer, device) : NULL;
    return obstacle ? obstacle : "";
}

static void put_route(MPI_Info info, struct ms_peer peer, const struct ms_stream *stream)
{
    static const char *const names[] = {[MS_PATH_UNTRIED] = "untried",
                                        [MS_PATH_DIRECT] = "direct",
                                        [MS_PATH_RELAYED] = "relayed",
                                        [MS_PATH_HOST] = "host",
                                        [MS_PATH_NATIVE] = "gpudirect"};

    ms_engine_lock();
    enum ms_path path = peer.endpoint->path;
    ms_engine_unlock();
    put(info, "transport", "%s", peer.endpoint->transport->name);
    put(info, "route", "%s", names[path]);
    put(info, "place", "%s", find_place(peer.endpoint, stream ? stream->device : NULL));
    put(info, "remedy", "%s", find_remedy(peer.endpoint, stream ? stream->device : NULL, path));
}

static int describe(MPI_Comm handle, int rank, MPI_Info *info)
{
    const struct ms_comm *comm = ms_comm_find(handle);
    const struct ms_group *group = comm ? comm->group : NULL;

    if (handle == MPI_COMM_NULL)
        return ms_fail(MPI_ERR_COMM, "the communicator is MPI_COMM_NULL");
    if (!info)
        return ms_fail(MPI_ERR_ARG, "the argument info is NULL");
    if (rank != MPI_PROC_NULL && !group)
        return ms_fail(MPI_ERR_COMM, "only a full stream communicator has routes; make one with "
                                     "MPIX_Stream_comm_create, or give the rank MPI_PROC_NULL");
    if (rank != MPI_PROC_NULL && (rank < 0 || rank >= group->size))
        return ms_fail(MPI_ERR_RANK, "the rank is %d, but must be from 0 to %d, or MPI_PROC_NULL",
                       rank, group->size - 1);

    int err = ms_init();
    if (!err)
        err = PMPI_Info_create(info);
    if (err)
        return err;
    put(*info, "version", "%s", PACKAGE_VERSION);
    put_settings(*info);
    if (group)
        put_resources(*info, ms_comm_stream(comm, 0));
    if (rank != MPI_PROC_NULL)
        put_route(*info, ms_group_peer(group, rank), ms_comm_stream(comm, 0));
    return MPI_SUCCESS;
}

MS_EXPORT int MPIX_Comm_describe(MPI_Comm comm, int rank, MPI_Info *info)
{
    return ms_raise(comm, describe(comm, rank, info));
}
