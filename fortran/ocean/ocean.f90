! The ocean's entry points. A step is x <- A_i (x + dt (T x + q(x))). No call keeps any state.
! The last dimension of p and x holds the values and, with two parts, their tangent or adjoint.
module pt_ocean
  use, intrinsic :: iso_c_binding, only: c_double, c_int
  use pt_math, only: dp
  use pt_table, only: of_observe, tangent_form, vector_adjoint_form
  use pt_ocean_types, only: job, ocean, open_ocean, set_up_biology, call_biology
  use pt_ocean_sources, only: drive, drive_back, let_fall, sources, sources_back
  use pt_ocean_transport, only: carry, mix
  implicit none
  private
  public :: advance, advance_adjoint, evaluate, observe_back

  integer, parameter :: of_flux = 0  ! beside the codes of a card's routines

contains

  ! Takes `count` steps from step `first` of the year. The first `taped` states, each before its step, go on the tape.
  subroutine advance(given, parts, p, x, first, count, taped, tape) bind(c, name="pt_ocean_advance")
    type(job), intent(in) :: given
    integer(c_int), value, intent(in) :: parts, first, count, taped
    real(c_double), intent(in) :: p(given%parameters, parts)
    real(c_double), intent(inout) :: x(given%boxes, given%states, parts), tape(given%boxes, given%states, parts, taped)
    type(ocean) :: o
    real(dp), allocatable :: z(:, :, :)
    integer :: n, step

    call open_ocean(given, parts, p, o)
    if (parts == 2) call set_up_biology(o, tangent_form)
    allocate (z, mold=x)
    do n = 1, count
      if (n <= taped) tape(:, :, :, n) = x
      step = modulo(first + n - 1, given%steps)
      call sources(o, step, parts, x, z)
      call carry(o, step, given%states*parts, .false., x, z)
      z = x + given%dt*z
      call mix(o, step, given%states*parts, .false., z, x)
    end do
  end subroutine advance

  ! The adjoint of the `count` steps on a tape: w <- (I + dt (T + dq/dx))^T A_i^T w for each, last first.
  ! It adds to that of p, which is right only if `whole` is not 0.
  subroutine advance_adjoint(given, whole, p, weights, first, count, tape) bind(c, name="pt_ocean_advance_adjoint")
    type(job), intent(in) :: given
    integer(c_int), value, intent(in) :: whole, first, count
    real(c_double), intent(inout) :: p(given%parameters, 2), weights(given%boxes, given%states)
    real(c_double), intent(in) :: tape(given%boxes, given%states, count)
    type(ocean) :: o
    real(dp), allocatable :: x(:, :, :)
    integer :: n, step

    call open_ocean(given, 2, p, o)
    allocate (x(given%boxes, given%states, 2))
    do n = count, 1, -1
      step = modulo(first + n - 1, given%steps)
      x(:, :, 1) = tape(:, :, n)
      call mix(o, step, given%states, .true., weights, x(:, :, 2))
      weights = given%dt*x(:, :, 2)
      call carry(o, step, given%states, .true., weights, x(:, :, 2))
      call sources_back(o, step, whole /= 0, x, weights)
      weights = x(:, :, 2)
    end do
    call set_up_biology(o, vector_adjoint_form)
    p = o%p
  end subroutine advance_adjoint

  ! At one step: the variables, the rates q, or the amount of particles that passes each box's lower face.
  subroutine evaluate(given, parts, p, x, step, routine, width, y) bind(c, name="pt_ocean_evaluate")
    type(job), intent(in) :: given
    integer(c_int), value, intent(in) :: parts, step, routine, width
    real(c_double), intent(in) :: p(given%parameters, parts)
    real(c_double), intent(inout) :: x(given%boxes, given%states, parts)
    real(c_double), intent(out) :: y(given%boxes, width, parts)
    type(ocean) :: o
    integer :: s

    call open_ocean(given, parts, p, o)
    if (parts == 2) call set_up_biology(o, tangent_form)
    if (routine == of_observe) then
      call drive(o, step, parts, x)
      call call_biology(o, of_observe, step, parts, .false., x)
      y = o%y
    else
      call sources(o, step, parts, x, y)
      do s = 1, merge(given%states, 0, routine == of_flux)
        call let_fall(o, s, 1, y(:, s, 1))
        y(:, s, 1) = o%flux(1:, 1)
      end do
    end if
  end subroutine evaluate

  ! The adjoint of the variables. It adds to the second parts of x and p.
  subroutine observe_back(given, p, x, step, weights) bind(c, name="pt_ocean_observe_back")
    type(job), intent(in) :: given
    integer(c_int), value, intent(in) :: step
    real(c_double), intent(inout) :: p(given%parameters, 2), x(given%boxes, given%states, 2)
    real(c_double), intent(in) :: weights(given%boxes, given%variables)
    type(ocean) :: o

    call open_ocean(given, 2, p, o)
    call drive(o, step, 1, x)
    o%y(:, :, 2) = weights
    call call_biology(o, of_observe, step, 2, .true., x)
    call drive_back(o, x)
    call set_up_biology(o, vector_adjoint_form)
    p = o%p
  end subroutine observe_back

end module pt_ocean
