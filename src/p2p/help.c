/* Keeps the long receives, and has gates help them. */
#include "config.h"

#include "p2p/help.h"

#include "p2p/pipeline.h"

static struct ms_list receives;

void ms_help_add(struct ms_transfer *receive)
{
    ms_list_append(&receives, &receive->posted.link);
}

void ms_help_remove(struct ms_transfer *receive)
{
    ms_list_remove(&receives, &receive->posted.link);
}

/* The gate of a receive's start makes no copies for it, even while it is the server. */
static bool may_help(const struct ms_transfer *receive, const struct ms_device *device,
                     const struct ms_gate *gate)
{
    const struct ms_gate *server = ms_transfer_server(receive);
    bool is_served = server && (server != gate || gate->goal == MS_GOAL_COMPLETE);
    bool is_reached = !receive->task.device || receive->task.device == device;

    return is_reached && !is_served && !ms_transfer_has_copies(receive);
}

void ms_help_receives(struct ms_device *device, struct ms_gate *gate)
{
    MS_EACH(link, &receives) {
        struct ms_transfer *receive = MS_CONTAINER(link, struct ms_transfer, posted.link);

        if (!may_help(receive, device, gate))
            continue;
        if (receive->state.phase == MS_AGREED ? ms_receive_rndv_help(receive, device, gate)
                                              : ms_pipeline_help(receive, gate)) {
            receive->state.helper = gate;
            gate->is_helping = true;
        }
    }
}

bool ms_help_is_under_way(struct ms_transfer *receive, const struct ms_gate *gate)
{
    if (receive->state.helper == gate || !ms_transfer_has_copies(receive))
        receive->state.helper = NULL;
    return receive->state.helper;
}
