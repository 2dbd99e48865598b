! The MPIX calls of mpistream.h, for integer handles and, if MS_F08, for those of mpi_f08.
!
! MS_MPI_HAS_STREAMS and MS_F08_HAS_STREAMS say that the MPI's own module declares MPICH's calls.
! A second declaration would be ambiguous, and the MPI's reach the library as well.
module mpistream
    use, intrinsic :: iso_c_binding
#if MS_F08
    use mpi_f08, only: MPI_Comm, MPI_Datatype, MPI_Group, MPI_Info, MPI_Op, MPI_Request, &
        MPI_Status, MPI_Win
#endif
#if MS_F08_HAS_STREAMS
    use mpi_f08, only: MPIX_Stream
#endif
    implicit none
    private

    integer, parameter, public :: MPIX_STREAM_NULL = int(z'3c000000')
    integer, parameter, public :: MPIX_ANY_INDEX = -1
    integer(c_intptr_t), parameter, public :: MPIX_GUARDED_TWIN = 2_c_intptr_t**36

    ! The library needs 64-bit processes.
    integer, parameter :: MPI_ADDRESS_KIND = c_int64_t, MPI_COUNT_KIND = c_int64_t

#if MS_F08 && !MS_F08_HAS_STREAMS
    type, bind(C) :: MPIX_Stream
        integer(c_int) :: MPI_VAL
    end type
#endif
#if MS_F08
    public :: MPIX_Stream
#endif

    interface
        type(c_ptr) function ms_cross_scattered() bind(C)
            import
        end function

        subroutine ms_cross_learn(bottom, in_place, status, statuses, status_size) bind(C)
            import
            type(c_ptr), value :: bottom, in_place, status, statuses
            integer(c_int), value :: status_size
        end subroutine
    end interface

#include "interfaces.inc"

contains

    type(c_ptr) function address_of(memory)
        type(*), target, asynchronous :: memory(..)
        !pgi$ ignore_tkr (d) memory

        if (is_dense(memory)) then
            address_of = c_loc(memory)
        else
            address_of = ms_cross_scattered()
        end if
    end function

    logical function is_dense(memory)
        type(*), target, asynchronous :: memory(..)
        !pgi$ ignore_tkr (d) memory

        is_dense = rank(memory) == 0
        ! The size of an assumed-size array is negative.
        if (.not. is_dense) is_dense = size(memory, kind=c_int64_t) <= 1
        if (.not. is_dense) is_dense = is_contiguous(memory)
    end function

    ! MPI_IN_PLACE and its kin are variables, known by their addresses. `use mpi` has those of
    ! mpif.h, and mpi_f08 may have others.
    subroutine tell_constants() bind(C, name='ms_cross_tell_constants')
        include 'mpif.h'

        call ms_cross_learn(address_of(MPI_BOTTOM), address_of(MPI_IN_PLACE), &
            address_of(MPI_STATUS_IGNORE), address_of(MPI_STATUSES_IGNORE), MPI_STATUS_SIZE)
#if MS_F08
        call tell_f08_constants()
#endif
    end subroutine

#if MS_F08
    subroutine tell_f08_constants()
        use mpi_f08, only: MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE

        call ms_cross_learn(address_of(MPI_BOTTOM), address_of(MPI_IN_PLACE), &
            address_of(MPI_STATUS_IGNORE), address_of(MPI_STATUSES_IGNORE), &
            storage_size(MPI_STATUS_IGNORE) / storage_size(0))
    end subroutine
#endif

#include "procedures.inc"

end module
