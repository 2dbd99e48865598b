/* The MPIX calls for requests that are matched once. */
#include "config.h"

#include "request/catch_up.h"
#include "request/matched.h"
#include "util/export.h"

MS_EXPORT int MPIX_Matchall(int count, MPI_Request requests[])
{
    MS_HEARS_FROM_PEERS(__func__);
    return ms_match_all(count, requests);
}

static int create(const struct ms_request *request, MPIX_Prequest *prequest)
{
    if (!prequest)
        return ms_refuse_null("prequest");
    *prequest = MPIX_PREQUEST_NULL;
    if (!request || !request->matched)
        return ms_fail(MPI_ERR_REQUEST,
                       "the request has not been matched; call MPIX_Matchall first");
    return ms_matched_open_handle(request->matched, prequest);
}

MS_EXPORT int MPIX_Prequest_create(MPI_Request request, MPI_Info info, MPIX_Prequest *prequest)
{
    const struct ms_request *found = ms_request_find(request);

    (void)info;
    return ms_raise(ms_request_comm(found), create(found, prequest));
}

MS_EXPORT int MPIX_Prequest_free(MPIX_Prequest *prequest)
{
    int err = prequest ? ms_matched_close_handle(*prequest) : ms_refuse_null("prequest");

    if (!err)
        *prequest = MPIX_PREQUEST_NULL;
    return ms_raise(MPI_COMM_WORLD, err);
}
