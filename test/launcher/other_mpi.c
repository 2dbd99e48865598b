/* A library whose name makes it look like an MPI other than ours. */
int other_mpi_init(void)
{
    return 0;
}
