/* VMM memory for the cpu back end, as a part of the recorder. */
#ifndef TEST_VMM_H
#define TEST_VMM_H

#include "device/vmm.h"

extern const struct ms_vmm_ops mock_vmm;

/* See recorder.h. */
void mock_vmm_map(char *at, size_t bytes, const char *same_as);
void mock_vmm_unmap(char *at, size_t bytes);
long mock_vmm_count_imported(void);
void mock_vmm_refuse(int nth);

#endif
