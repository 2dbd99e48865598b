/* What the mock NCCL has been asked to do. It moves no data. */
#ifndef TEST_MOCK_NCCL_H
#define TEST_MOCK_NCCL_H

struct mock_nccl {
    int connections;
    int gpu;        /* of the latest */
    int sends;      /* each of which needs its pair of ranks connected */
    int allreduces; /* that it has been given */
    int first_uses; /* of an algorithm or a pair, at which NCCL waits for the peers */
};

extern struct mock_nccl mock_nccl;

#endif
