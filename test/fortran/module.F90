! The mpistream module on a cpu stream, with two ranks.
#include "handles.h"
module cases
    USE_MPI
    use mpistream
    use support
    implicit none
#ifdef BINDING_mpif_h
    include 'mpif.h'
#endif
    integer, parameter :: n = 6000, half = n / 2
    ! MPICH's own calls for integer handles count streams from 1.
#if MS_MPI_HAS_STREAMS && !defined(BINDING_mpi_f08)
    integer, parameter :: first = 1
#else
    integer, parameter :: first = 0
#endif
    integer, pointer, contiguous :: a(:), b(:)
    integer :: rank, peer, e
    integer, volatile, target :: gate
    HANDLE(MPI_Comm) :: comm
    HANDLE(MPIX_Stream) :: stream

contains

    subroutine create()
        HANDLE(MPI_Info) :: info
        HANDLE(MPIX_Stream) :: found
        HANDLE(MPI_Datatype) :: float16, bfloat16
        integer(c_int16_t) :: ones(2)
        integer(c_int8_t) :: bytes(2) = [1_c_int8_t, 18_c_int8_t]
        integer(c_int64_t) :: number
        type(c_ptr) :: pointer
        character(16) :: text
        logical :: has

        call MPI_Info_create(info, e)
        call MPIX_Info_set_hex(info, 'value  ', bytes, 2, e)
        call MPI_Info_get(info, 'value', len(text), text, has, e)
        CHECK(has .and. text == '0112')

        ! A cudaStream_t may be held in either of these, except that MPICH's mpi_f08 takes no c_ptr.
        number = transfer('ABCDEFGH', number)
        call MPIX_Info_set_hex(info, 'value', number, 8, e)
        call MPI_Info_get(info, 'value', len(text), text, has, e)
        CHECK(text == '4142434445464748')
#if !MS_F08_HAS_STREAMS || !defined(BINDING_mpi_f08)
        pointer = transfer('HGFEDCBA', pointer)
        call MPIX_Info_set_hex(info, 'value', pointer, 8, e)
        call MPI_Info_get(info, 'value', len(text), text, has, e)
        CHECK(text == '4847464544434241')
#endif

        call MPI_Info_set(info, 'type', 'cpu', e)
        call MPIX_Stream_create(info, stream, e)
        call MPI_Info_free(info, e)
        call MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, comm, e)
        call MPIX_Comm_get_stream(comm, first, found, e)
        CHECK(VAL(found) == VAL(stream) .and. VAL(found) /= MPIX_STREAM_NULL)

        ones = [15360_c_int16_t, 16256_c_int16_t]
        call MPIX_Type_get_half(float16, bfloat16, e)
        call MPI_Allreduce(MPI_IN_PLACE, ones(1), 1, float16, MPI_SUM, comm, e)
        call MPI_Allreduce(MPI_IN_PLACE, ones(2), 1, bfloat16, MPI_SUM, comm, e)
        CHECK(all(ones == 16384))
    end subroutine

    subroutine hold(argument) bind(C)
        type(c_ptr), value :: argument
        integer, pointer, volatile :: open

        call c_f_pointer(argument, open)
        do while (open == 0)
        end do
    end subroutine

    subroutine messages()
        HANDLE(MPI_Request) :: requests(2)
        STATUS(status)
        STATUSES(statuses, 2)
        volatile :: status, statuses
        integer :: round

        ! The calls return while the stream is held, and the statuses are written afterwards.
        gate = 0
        TAG_AT(statuses, 2) = -5
        call MPIX_Host_func_enqueue(c_funloc(hold), c_loc(gate), stream)
        PRODUCE(a, n, 10 + rank)
        call MPIX_Isend_enqueue(a, n, MPI_INTEGER, peer, 3, comm, requests(1), e)
        call MPIX_Irecv_enqueue(b, n, MPI_INTEGER, peer, MPI_ANY_TAG, comm, requests(2), e)
        call MPIX_Waitall_enqueue(2, requests, statuses, e)
        CHECK(all(VAL(requests) == VAL(MPI_REQUEST_NULL)) .and. TAG_AT(statuses, 2) == -5)
        gate = 1
        call MPIX_Stream_synchronize(stream, e)
        CHECK(e == MPI_SUCCESS .and. TAG_AT(statuses, 2) == 3)
        EXPECT(b, n, 10 + peer, 1)

        PRODUCE(a, n, 15 + rank)
        call MPIX_Stream_group_start(stream, e)
        CHECK(e == MPI_SUCCESS)
        call MPIX_Recv_enqueue(b, n, MPI_INTEGER, peer, MPI_ANY_TAG, comm, status)
        call MPIX_Ssend_enqueue(a, n, MPI_INTEGER, peer, 9, comm)
        call MPIX_Stream_group_end(stream)
        call MPIX_Stream_synchronize(stream)
        CHECK(TAG_OF(status) == 9)
        EXPECT(b, n, 15 + peer, 1)

        PRODUCE(a, n, 20 + rank)
        call MPIX_Sendrecv_enqueue(a(half + 1), half, MPI_INTEGER, peer, 4, b(:half), half, &
            MPI_INTEGER, peer, 4, comm, status)
        call MPIX_Stream_synchronize(stream)
        CHECK(TAG_OF(status) == 4)
        EXPECT(b, half, 20 + half + peer, 1)

        call MPI_Send_init(a, n, MPI_INTEGER, peer, 5, comm, requests(1), e)
        call MPI_Recv_init(b, n, MPI_INTEGER, peer, 5, comm, requests(2), e)
        do round = 1, 2
            PRODUCE(a, n, 100 * round + rank)
            call MPIX_Startall_enqueue(2, requests)
            call MPIX_Wait_enqueue(requests(1), MPI_STATUS_IGNORE, e)
            call MPIX_Waitall_enqueue(1, requests(2:), MPI_STATUSES_IGNORE, e)
        end do
        call MPIX_Stream_synchronize(stream)
        EXPECT(b, n, 200 + peer, 1)
        call MPI_Request_free(requests(1), e)
        call MPI_Request_free(requests(2), e)
    end subroutine

    subroutine broadcast(assumed_size)
        integer :: assumed_size(2, *)

        call MPIX_Bcast_enqueue(assumed_size, n, MPI_INTEGER, 1, comm)
    end subroutine

    subroutine collectives()
        HANDLE(MPI_Datatype) :: types(2), absolute
        HANDLE(MPI_Comm) :: line
        integer(MPI_ADDRESS_KIND) :: at(2)
        integer :: counts(2) = half

        PRODUCE(b, n, rank)
        call MPIX_Allreduce_enqueue(MPI_IN_PLACE, b, n, MPI_INTEGER, MPI_SUM, comm, e)
        call MPIX_Scan_enqueue(MPI_IN_PLACE, b, n, MPI_INTEGER, MPI_SUM, comm)
        call broadcast(b)
        call MPIX_Stream_synchronize(stream)
        EXPECT(b, n, 2, 4)

        types = MPI_INTEGER
        PRODUCE(a, n, 30 + rank)
        call MPIX_Alltoallw_enqueue(a, counts, [0, 4 * half], types, b, counts, [0, 4 * half], &
            types, comm)
        call MPIX_Stream_synchronize(stream)
        EXPECT(b(half + 1:), half, 31 + rank * half, 1)

        call MPI_Cart_create(comm, 1, [2], [.false.], .false., line, e)
        at = [0, 4 * half]
        PRODUCE(a, n, 40 + rank)
        call MPIX_Neighbor_alltoallw_enqueue(a, counts, at, types, b, counts, at, types, line)
        call MPI_Comm_free(line, e)
        call MPIX_Stream_synchronize(stream)
        EXPECT(b(peer * half + 1:), half, 40 + peer + rank * half, 1)

        at = transfer(c_loc(b), at(1))
        call MPI_Type_create_hindexed(1, [n], at, MPI_INTEGER, absolute, e)
        call MPI_Type_commit(absolute, e)
        PRODUCE(b, n, 50 + rank)
        call MPIX_Bcast_enqueue(MPI_BOTTOM, 1, absolute, 0, comm)
        call MPI_Type_free(absolute, e)
        call MPIX_Stream_synchronize(stream)
        EXPECT(b, n, 50, 1)

#ifdef BINDING_mpi_f08
        PRODUCE(a, half, rank * half)
        call MPIX_Allgatherv_enqueue(a, int(half, MPI_COUNT_KIND), MPI_INTEGER, b, &
            int(counts, MPI_COUNT_KIND), int([0, half], MPI_ADDRESS_KIND), MPI_INTEGER, comm)
        call MPIX_Stream_synchronize(stream)
        EXPECT(b, n, 0, 1)
#endif
    end subroutine

    subroutine window()
        HANDLE(MPI_Win) :: win
        integer(MPI_ADDRESS_KIND) :: size = 4 * n, start = 0

        call MPI_Win_create(b, size, 4, MPI_INFO_NULL, comm, win, e)
        call MPIX_Win_fence_enqueue(0, win)
        PRODUCE(a, n, 60 + rank)
        call MPIX_Put_enqueue(a, n, MPI_INTEGER, peer, start, n, MPI_INTEGER, win)
        call MPIX_Win_fence_enqueue(0, win)
        call MPIX_Stream_synchronize(stream)
        EXPECT(b, n, 60 + peer, 1)

        call MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN, e)
        call MPIX_Put_enqueue(a(::2), half, MPI_INTEGER, peer, start, half, MPI_INTEGER, win, e)
        CHECK(e == MPI_ERR_BUFFER)
        call MPI_Win_free(win, e)
    end subroutine

    subroutine multiplex()
        HANDLE(MPIX_Stream) :: streams(2)
        HANDLE(MPI_Comm) :: many

        VAL(streams(1)) = MPIX_STREAM_NULL
        streams(2) = stream
        call MPIX_Stream_comm_create_multiplex(MPI_COMM_WORLD, 2, streams, many, e)
        if (rank == 0) then
            PRODUCE(a, n, 70)
            call MPIX_Stream_send(a, n, MPI_INTEGER, 1, 0, many, first + 1, first, e)
        else
            call MPIX_Stream_recv(b, n, MPI_INTEGER, 0, 0, many, first + MPIX_ANY_INDEX, first, &
                MPI_STATUS_IGNORE, e)
            EXPECT(b, n, 70, 1)
        end if
        call MPI_Comm_free(many, e)
    end subroutine

    subroutine refusals()
        HANDLE(MPI_Request) :: request
        character(MPI_MAX_ERROR_STRING) :: text
        integer :: code, length

        call MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN, e)
        call MPIX_Issend_enqueue(a(1:n:2), half, MPI_INTEGER, peer, 0, comm, request, code)
        CHECK(code == MPI_ERR_BUFFER .and. request == MPI_REQUEST_NULL)
        call MPI_Error_string(code, text, length, e)
        CHECK(index(text, 'buf is an array section that is not contiguous') > 0)
        call MPIX_Ssend_enqueue(a, n, MPI_INTEGER, 99, 0, comm, code)
        CHECK(code == MPI_ERR_RANK)
        call MPIX_Bcast_enqueue(a(2:1:3), 0, MPI_INTEGER, 0, comm, code)
        CHECK(code == MPI_SUCCESS)
    end subroutine
end module

program main
    use cases
    implicit none

    call MPI_Init(e)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
    peer = 1 - rank
    call c_f_pointer(test_device_ints(n), a, [n])
    call c_f_pointer(test_device_ints(n), b, [n])
    call create()
    call messages()
    call collectives()
    call window()
    call multiplex()
    call refusals()
    call MPI_Comm_free(comm, e)
    call MPIX_Stream_free(stream, e)
    CHECK(VAL(stream) == MPIX_STREAM_NULL)
    call MPI_Finalize(e)
    print '(a, i0, a)', 'rank ', rank, ' is done'
end program
