/* Lists the receives that are enqueued but not started. */
#include "config.h"

#include "engine/engine.h"

#include "comm/stream.h"

static bool is_unstarted(const struct ms_gate *gate)
{
    return gate->stage < MS_GATE_SERVING;
}

static void visit_task(const struct ms_task *task, ms_expectation_fn *visit, void *arg)
{
    const struct ms_pattern *pattern = task->ops->expects ? task->ops->expects(task) : NULL;

    if (pattern)
        visit(pattern, arg);
}

static void visit_gates(struct ms_list *gates, ms_expectation_fn *visit, void *arg)
{
    MS_EACH(link, gates) {
        const struct ms_gate *gate = ms_gate_of(link);

        for (size_t i = 0; i < gate->count && is_unstarted(gate); i++)
            if (gate->entries[i].starts)
                visit_task(gate->entries[i].task, visit, arg);
    }
}

void ms_engine_each_expectation(ms_expectation_fn *visit, void *arg)
{
    visit_gates(&ms_engine.escorted, visit, arg);
    visit_gates(&ms_engine.ticketed, visit, arg);
    visit_gates(&ms_engine.arrived, visit, arg);
    MS_EACH(link, &ms_engine.calling_mpi)
        visit_task(MS_CONTAINER(link, struct ms_task, job.link), visit, arg);
    MS_EACH(link, &ms_engine.queues)
        visit_gates(&MS_CONTAINER(link, struct ms_gate_queue, link)->gates, visit, arg);
}
