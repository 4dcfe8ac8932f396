! A kernel for routines that keep values in static memory, such as COMMON blocks. It evaluates one lane at a time and,
! if it is compiled with OpenMP, in one thread at a time. It serves every routine, in the scalar and the vector form.
!
! It is compiled with a user's files, and with a module pt_foreign whose `evaluate` sets y for one lane.
module pt_one_at_a_time
  use, intrinsic :: iso_c_binding, only: c_double, c_f_pointer, c_int, c_int64_t, c_ptr
  use pt_foreign, only: evaluate
  use pt_table, only: kernel_table, operands, results_of, scalar_form, vector_lanes
  implicit none
  private
  public :: kernel

contains

  subroutine kernel(table, routine, form, groups, stride, arrays) bind(c, name="pt_one_at_a_time_kernel")
    type(kernel_table), intent(in) :: table
    integer(c_int), value, intent(in) :: routine, form, groups
    integer(c_int64_t), value, intent(in) :: stride
    type(operands), intent(in) :: arrays(2)
    real(c_double) :: t(1), x(table%n_states), p(table%n_parameters), f(table%n_forcing)
    real(c_double) :: y(results_of(table, routine))
    integer(c_int64_t) :: group, first
    integer :: lanes, lane

    lanes = merge(1, vector_lanes, form == scalar_form)
    !$omp critical (pt_static_memory)
    do group = 0, groups - 1
      do lane = 1, lanes
        first = group*stride + lane
        call load(arrays(1)%t, first, lanes, t)
        call load(arrays(1)%x, first, lanes, x)
        call load(arrays(1)%p, first, lanes, p)
        call load(arrays(1)%f, first, lanes, f)
        call evaluate(table, routine, t(1), x, p, f, y)
        call store(y, first, lanes, arrays(1)%y)
      end do
    end do
    !$omp end critical (pt_static_memory)
  end subroutine kernel

  ! One lane's values, which start at `first` and lie `lanes` apart.
  subroutine load(address, first, lanes, values)
    type(c_ptr), intent(in) :: address
    integer(c_int64_t), intent(in) :: first
    integer, intent(in) :: lanes
    real(c_double), intent(out) :: values(:)
    real(c_double), pointer :: memory(:)

    call c_f_pointer(address, memory, [first + lanes*(size(values) - 1)])
    values = memory(first::lanes)
  end subroutine load

  subroutine store(values, first, lanes, address)
    real(c_double), intent(in) :: values(:)
    integer(c_int64_t), intent(in) :: first
    integer, intent(in) :: lanes
    type(c_ptr), intent(in) :: address
    real(c_double), pointer :: memory(:)

    call c_f_pointer(address, memory, [first + lanes*(size(values) - 1)])
    memory(first::lanes) = values
  end subroutine store

end module pt_one_at_a_time
