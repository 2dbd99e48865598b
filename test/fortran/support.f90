! The functions of support.h.
module support
    use, intrinsic :: iso_c_binding
    implicit none

    interface
        type(c_ptr) function test_device_ints(count) bind(C)
            import
            integer(c_int), value :: count
        end function

        integer(c_int) function test_stream_comm() bind(C)
            import
        end function

        subroutine test_produce(comm, device, count, first, step) bind(C)
            import
            integer(c_int), value :: comm, count, first, step
            integer(c_int) :: device(*)
        end subroutine

        subroutine test_check(line, claim) bind(C)
            import
            integer(c_int), value :: line, claim
        end subroutine

        subroutine test_expect(line, device, count, stride, first, step) bind(C)
            import
            integer(c_int), value :: line, count, stride, first, step
            integer(c_int) :: device(*)
        end subroutine
    end interface
end module
