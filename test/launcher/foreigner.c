/* A program built for that other MPI. */
int other_mpi_init(void);

int main(void)
{
    return other_mpi_init();
}
