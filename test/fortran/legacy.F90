! A program of two ranks that knows nothing of the library. Its buffers fault when touched, and
! their contents come late, on the communicator's stream. With an argument it does the first cases.
#include "handles.h"
module legacy
    USE_MPI
    use support
    implicit none
#ifdef BINDING_mpif_h
    include 'mpif.h'
#endif
    integer, parameter :: n = 6000, half = n / 2
    integer, pointer, contiguous :: a(:), b(:)
    integer :: rank, peer, e, handled
    HANDLE(MPI_Comm) :: comm

contains

    subroutine blocking()
        STATUS(status)
        integer :: count

        if (rank == 0) then
            PRODUCE(a, n, 100)
            call MPI_Send(a, n, MPI_INTEGER, peer, 7, comm, e)
        else
            PRODUCE(b, n, -1)
            call MPI_Recv(b, n, MPI_INTEGER, peer, MPI_ANY_TAG, comm, status, e)
            call MPI_Get_count(status, MPI_INTEGER, count, e)
            CHECK(count == n .and. TAG_OF(status) == 7)
            EXPECT(b, n, 100, 1)
        end if
        PRODUCE(a, n, rank)
        call MPI_Allreduce(a, b, n, MPI_INTEGER, MPI_SUM, comm, e)
        EXPECT(b, n, 1, 2)
    end subroutine

    subroutine nonblocking()
        HANDLE(MPI_Request) :: requests(3)
        STATUS(status)
        STATUSES(statuses, 3)
        integer :: way, i, index, indices(3)
        logical :: done

        do way = 1, 5
            PRODUCE(a, n, 10 * way + rank)
            call MPI_Irecv(b, n, MPI_INTEGER, peer, way, comm, requests(1), e)
            call MPI_Isend(a, n, MPI_INTEGER, peer, way, comm, requests(2), e)
            call MPI_Ibarrier(MPI_COMM_WORLD, requests(3), e)
            select case (way)
            case (1)
                do i = 1, 3
                    call MPI_Wait(requests(i), status, e)
                end do
            case (2)
                call MPI_Waitall(3, requests, statuses, e)
                CHECK(TAG_AT(statuses, 1) == way)
            case (3)
                do i = 1, 3
                    call MPI_Waitany(3, requests, index, status, e)
                end do
            case (4)
                done = .false.
                do while (.not. done)
                    call MPI_Testall(3, requests, done, statuses, e)
                end do
            case (5)
                i = 0
                do while (i /= MPI_UNDEFINED)
                    call MPI_Waitsome(3, requests, i, indices, statuses, e)
                end do
            end select
            CHECK(all(VAL(requests) == VAL(MPI_REQUEST_NULL)))
            EXPECT(b, n, 10 * way + peer, 1)
        end do
    end subroutine

    subroutine persistent_and_matched()
        HANDLE(MPI_Request) :: requests(2)
        HANDLE(MPI_Message) :: message
        STATUS(status)
        integer :: round

        call MPI_Send_init(a, n, MPI_INTEGER, peer, 1, comm, requests(1), e)
        call MPI_Recv_init(b, n, MPI_INTEGER, peer, 1, comm, requests(2), e)
        do round = 1, 2
            PRODUCE(a, n, 10 * round + rank)
            call MPI_Startall(2, requests, e)
            call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
            EXPECT(b, n, 10 * round + peer, 1)
        end do

        PRODUCE(a, n, 30 + rank)
        call MPI_Start(requests(1), e)
        call MPI_Mprobe(peer, 1, comm, message, status, e)
        call MPI_Mrecv(b, n, MPI_INTEGER, message, status, e)
        call MPI_Wait(requests(1), status, e)
        EXPECT(b, n, 30 + peer, 1)
        call MPI_Request_free(requests(1), e)
        call MPI_Request_free(requests(2), e)
    end subroutine

#ifdef BINDING_mpi_f08
    subroutine add(invec, inoutvec, len, datatype)
        type(c_ptr), value :: invec, inoutvec
        integer :: len
        type(MPI_Datatype) :: datatype
        integer, pointer :: x(:), y(:)

        call c_f_pointer(invec, x, [len])
        call c_f_pointer(inoutvec, y, [len])
#else
    subroutine add(x, y, len, datatype)
        integer :: len, x(len), y(len), datatype

#endif
        CHECK(datatype == MPI_INTEGER)
        y = x + y + 1000
    end subroutine

    subroutine in_place_with_own_op()
        HANDLE(MPI_Op) :: op

        call MPI_Op_create(add, .true., op, e)
        PRODUCE(b, n, rank)
        call MPI_Allreduce(MPI_IN_PLACE, b, n, MPI_INTEGER, op, comm, e)
        EXPECT(b, n, 1001, 2)
        call MPI_Op_free(op, e)
    end subroutine

    subroutine expect_transposed(first)
        integer :: first

        EXPECT(b, half, first + rank * half, 1)
        EXPECT(b(half + 1:), half, first + 1 + rank * half, 1)
    end subroutine

    ! Open MPI's bindings hang their temporary arrays on these requests, or free them at once.
    subroutine collectives_with_arrays()
        HANDLE(MPI_Request) :: request
        HANDLE(MPI_Datatype) :: types(2), one
        integer, save :: counts(2) = half, displs(2) = [0, half], bytes(2) = [0, 4 * half]
        integer :: round

        call MPI_Type_contiguous(1, MPI_INTEGER, one, e)
        call MPI_Type_commit(one, e)
        types = one
        do round = 1, 2
            PRODUCE(a, n, 10 * round + rank)
            call MPI_Ialltoallw(a, counts, bytes, types, b, counts, bytes, types, comm, request, e)
            call MPI_Wait(request, MPI_STATUS_IGNORE, e)
            call expect_transposed(10 * round)
        end do

        PRODUCE(a, half, rank * half)
        call MPI_Iallgatherv(a, half, MPI_INTEGER, b, counts, displs, MPI_INTEGER, comm, request, e)
        call MPI_Wait(request, MPI_STATUS_IGNORE, e)
        EXPECT(b, n, 0, 1)

#ifdef HAVE_PERSISTENT_COLL
        call MPI_Alltoallw_init(a, counts, bytes, types, b, counts, bytes, types, comm, &
            MPI_INFO_NULL, request, e)
        do round = 3, 4
            PRODUCE(a, n, 10 * round + rank)
            call MPI_Start(request, e)
            call MPI_Wait(request, MPI_STATUS_IGNORE, e)
            call expect_transposed(10 * round)
        end do
        call MPI_Request_free(request, e)
#endif
        call MPI_Type_free(one, e)
    end subroutine

    subroutine sections()
#ifdef BINDING_mpi_f08
        type(MPI_Request) :: requests(2)

        if (.not. MPI_SUBARRAYS_SUPPORTED) return
        PRODUCE(b, n, -n)
        PRODUCE(a, n, rank)
        call MPI_Irecv(b(2:n:2), half, MPI_INTEGER, peer, 0, comm, requests(1))
        call MPI_Isend(a(1:n:2), half, MPI_INTEGER, peer, 0, comm, requests(2))
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
        call test_expect(__LINE__, b, half, 2, -n, 2)
        call test_expect(__LINE__, b(2:), half, 2, peer, 2)
#endif
    end subroutine

    subroutine window()
        HANDLE(MPI_Win) :: win
        integer(MPI_ADDRESS_KIND) :: value, size = 4 * n, start = 0
        logical :: found

        call MPI_Win_create(b, size, 4, MPI_INFO_NULL, comm, win, e)
        call MPI_Win_get_attr(win, MPI_WIN_BASE, value, found, e)
        CHECK(found .and. value == transfer(c_loc(b), value))
        call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, found, e)
        CHECK(found .and. value == size)
        call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, value, found, e)
        CHECK(found .and. value == 4)

        call MPI_Win_fence(0, win, e)
        PRODUCE(a, n, 50 + rank)
        call MPI_Put(a, n, MPI_INTEGER, peer, start, n, MPI_INTEGER, win, e)
        call MPI_Win_fence(0, win, e)
        EXPECT(b, n, 50 + peer, 1)
        call MPI_Win_free(win, e)
    end subroutine

    subroutine file()
        HANDLE(MPI_File) :: fh
        integer(MPI_OFFSET_KIND) :: offset

        call MPI_File_open(comm, 'data', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, fh, e)
        offset = 4 * n * rank
        PRODUCE(a, n, 60 + rank)
        call MPI_File_write_at(fh, offset, a, n, MPI_INTEGER, MPI_STATUS_IGNORE, e)
        call MPI_File_read_at(fh, offset, b, n, MPI_INTEGER, MPI_STATUS_IGNORE, e)
        EXPECT(b, n, 60 + rank, 1)
        call MPI_File_close(fh, e)
    end subroutine

    subroutine note_error(failed, code)
        HANDLE(MPI_Comm) :: failed
        integer :: code

        if (failed == comm) handled = code
        call call_mpi()
    end subroutine

    subroutine call_mpi()
        HANDLE(MPI_Comm) :: copy
        integer :: code

        call MPI_Comm_dup(MPI_COMM_SELF, copy, code)
        call MPI_Comm_free(copy, code)
    end subroutine

    subroutine query(state, status, code)
        integer(MPI_ADDRESS_KIND) :: state
        STATUS(status)
        integer :: code

        TAG_OF(status) = int(state)
        call MPI_Status_set_cancelled(status, .false., code)
    end subroutine

    subroutine release(state, code)
        integer(MPI_ADDRESS_KIND) :: state
        integer :: code

        call call_mpi()
        handled = handled + int(state)
        code = MPI_SUCCESS
    end subroutine

    subroutine cancel(state, complete, code)
        integer(MPI_ADDRESS_KIND) :: state
        logical :: complete
        integer :: code

        call call_mpi()
        if (.not. complete) handled = handled + 10 * int(state)
        code = MPI_SUCCESS
    end subroutine

    subroutine generalized_request()
        HANDLE(MPI_Request) :: request
        STATUS(status)
        integer(MPI_ADDRESS_KIND) :: state = 3

        handled = 0
        call MPI_Grequest_start(query, release, cancel, state, request, e)
        call MPI_Cancel(request, e)
        call MPI_Grequest_complete(request, e)
        call MPI_Wait(request, status, e)
        CHECK(handled == 33 .and. TAG_OF(status) == 3)
    end subroutine

    subroutine note_deletion(dying, key, value, state, code)
        HANDLE(MPI_Comm) :: dying
        integer(MPI_ADDRESS_KIND) :: value, state
        integer :: key, code

        handled = int(value)
        call MPI_Barrier(MPI_COMM_WORLD, code)
    end subroutine

    subroutine free_beside_a_request()
        HANDLE(MPI_Comm) :: dying
        HANDLE(MPI_Request) :: request
        integer(MPI_ADDRESS_KIND) :: state = 0, five = 5
        integer :: key

        handled = 0
        call MPI_Comm_dup(comm, dying, e)
        call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, key, state, e)
        call MPI_Comm_set_attr(dying, key, five, e)
        call MPI_Comm_free_keyval(key, e)
        call MPI_Ibarrier(dying, request, e)
        call MPI_Comm_free(dying, e)
        CHECK(handled == 5)
        call MPI_Wait(request, MPI_STATUS_IGNORE, e)
    end subroutine

    subroutine duplicate()
        HANDLE(MPI_Comm) :: parent
        HANDLE(MPI_Errhandler) :: handler
        integer(MPI_ADDRESS_KIND) :: value = 0, seven = 7
        integer :: key, class
        logical :: found

        parent = comm
        call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, value, e)
        call MPI_Comm_set_attr(parent, key, seven, e)
        call MPI_Comm_dup(parent, comm, e)
        call MPI_Comm_get_attr(comm, key, value, found, e)
        CHECK(found .and. value == 7)

        ! The work is on the parent's stream, which the duplicate has to wait for.
        call test_produce(VAL(parent), a, n, 70 + rank, 1)
        call MPI_Allreduce(a, b, n, MPI_INTEGER, MPI_MAX, comm, e)
        EXPECT(b, n, 71, 1)

        handled = MPI_SUCCESS
        call MPI_Comm_create_errhandler(note_error, handler, e)
        call MPI_Comm_set_errhandler(comm, handler, e)
        call MPI_Send(a, n, MPI_INTEGER, 99, 0, comm, e)
        call MPI_Error_class(handled, class, e)
        CHECK(class == MPI_ERR_RANK)
        call MPI_Errhandler_free(handler, e)
        call MPI_Comm_free(comm, e)
        comm = parent
    end subroutine

    subroutine run_cases(all) bind(C)
        integer(c_int), value :: all
        integer :: pass

        call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
        peer = 1 - rank
        call c_f_pointer(test_device_ints(n), a, [n])
        call c_f_pointer(test_device_ints(n), b, [n])
        comm = MPI_COMM_WORLD
        do pass = 1, 2
            if (pass == 2) VAL(comm) = test_stream_comm()
            call blocking()
            call nonblocking()
            if (all == 0) cycle
            call persistent_and_matched()
            call in_place_with_own_op()
            call collectives_with_arrays()
            call sections()
            call window()
            call file()
            call duplicate()
            call free_beside_a_request()
            call generalized_request()
        end do
        print '(a, i0, a)', 'rank ', rank, ' is done'
    end subroutine
end module

program main
    use legacy
    implicit none

    call MPI_Init(e)
    call run_cases(merge(1, 0, command_argument_count() == 0))
    call MPI_Finalize(e)
end program
