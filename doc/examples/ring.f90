! The ranks add themselves up, in the order of a cpu stream.
program ring
    use mpi_f08
    use mpistream
    implicit none
    type(MPIX_Stream) :: stream
    type(MPI_Info) :: info
    type(MPI_Comm) :: comm
    integer :: rank, size
    integer, asynchronous :: out, in

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, size)
    out = rank

    call MPI_Info_create(info)
    call MPI_Info_set(info, 'type', 'cpu')
    call MPIX_Stream_create(info, stream)
    call MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, comm)

    call MPIX_Sendrecv_enqueue(out, 1, MPI_INTEGER, modulo(rank + 1, size), 0, &
        in, 1, MPI_INTEGER, modulo(rank - 1, size), 0, comm, MPI_STATUS_IGNORE)
    call MPIX_Allreduce_enqueue(MPI_IN_PLACE, in, 1, MPI_INTEGER, MPI_SUM, comm)
    call MPIX_Stream_synchronize(stream)

    if (rank == 0) print '(a, i0)', 'the ranks add up to ', in
    call MPI_Comm_free(comm)
    call MPIX_Stream_free(stream)
    call MPI_Info_free(info)
    call MPI_Finalize()
end program
