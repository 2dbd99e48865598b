/* What exports of VMM memory count toward their limit. Several may have one piece, which counts
 * once. All of this needs the lock of the exports. */
#ifndef MS_TRANSPORT_VMM_USAGE_H
#define MS_TRANSPORT_VMM_USAGE_H

#include "device/vmm.h"

/* Each gives the bytes of the pieces that no other export has charged. The first changes nothing.
 */
size_t ms_vmm_estimate_charge(const struct ms_vmm_pieces *pieces);
size_t ms_vmm_charge(const struct ms_vmm_pieces *pieces);
size_t ms_vmm_refund(const struct ms_vmm_pieces *pieces);

void ms_vmm_forget_charges(void);

#endif
