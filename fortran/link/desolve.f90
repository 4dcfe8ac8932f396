! The solver's side of the calling convention of R's deSolve. models/blackbox/legacy/desolve.py compiles it with a user's files.
module pt_desolve
  use, intrinsic :: iso_fortran_env, only: error_unit, real64
  implicit none
  private
  public :: dp, give_parameters, keep_forcing, set_up, rates, integrate, record, status

  integer, parameter :: dp = real64
  integer, parameter :: status_stiff = 1, status_misused = 2, status_failed = 3
  integer, parameter :: spare_steps = 20000  ! beyond 20 for each segment; more are taken as a sign of stiffness

  integer :: status = 0, n_outputs = 0
  integer, allocatable :: ip(:)
  real(dp), allocatable :: parms(:), yout(:), stops(:)
  real(dp), allocatable :: ends(:, :, :)  ! (forcing, start and end, segment)
  real(dp), pointer :: forcs(:) => null()

contains

  subroutine set_up(outputs, parameters, times, forcing, rpar, ipar)
    integer, intent(in) :: outputs, ipar(:)
    real(dp), intent(in) :: parameters(:), times(:), forcing(:, :, :), rpar(:)
    n_outputs = outputs
    parms = parameters
    stops = times
    ends = forcing
    yout = [spread(0.0_dp, 1, outputs), rpar, spread(0.0_dp, 1, 1024)]  ! with room for outputs that were not declared
    ip = [outputs, outputs + size(rpar), 3 + size(ipar), ipar]
  end subroutine set_up

  subroutine give_parameters(n, values)
    integer, intent(in) :: n
    real(dp), intent(out) :: values(n)
    if (agree("parameters and constants", n, size(parms))) values = parms
  end subroutine give_parameters

  subroutine keep_forcing(n, values)
    integer, intent(in) :: n
    real(dp), intent(inout), target :: values(n)
    if (agree("forcing variables", n, size(ends, 1))) forcs => values
  end subroutine keep_forcing

  logical function agree(what, asked, given)
    character(len=*), intent(in) :: what
    integer, intent(in) :: asked, given
    agree = asked == given
    if (agree) return
    write (error_unit, "(a, i0, 3a, i0)") "it asks for ", asked, " ", what, ", but is given ", given
    status = status_misused
  end function agree

  subroutine rates(segment, t, y, dy)
    integer, intent(in) :: segment
    real(dp), intent(in) :: t
    real(dp), intent(in), contiguous :: y(:)
    real(dp), intent(out), contiguous :: dy(:)
    real(dp) :: time, state(size(y)), share
    integer :: n
    if (associated(forcs)) then
      share = (t - stops(segment))/max(stops(segment + 1) - stops(segment), tiny(t))
      forcs = ends(:, 1, segment) + share*(ends(:, 2, segment) - ends(:, 1, segment))
    end if
    ! Copies, since the routine may write to its arguments.
    n = size(y)
    time = t
    state = y
    dy = 0.0_dp
    call pt_derivs(n, time, state, dy, yout, ip)
  end subroutine rates

  ! Fills in the routine's own outputs, beside the states at each stop.
  subroutine record(table)
    real(dp), intent(inout) :: table(:, :)
    real(dp) :: dy(size(table, 2) - n_outputs)
    integer :: k
    if (n_outputs == 0) return
    do k = 1, size(stops)
      call rates(max(k - 1, 1), stops(k), table(k, :size(dy)), dy)
      table(k, size(dy) + 1:) = yout(:n_outputs)
    end do
  end subroutine record

  ! Dormand-Prince 5(4), landing on each stop. The first row of `states` holds the initial ones.
  subroutine integrate(states, scale, tolerance)
    real(dp), intent(inout) :: states(:, :)
    real(dp), intent(in) :: scale(:), tolerance
    real(dp), parameter :: c(2:7) = [0.2_dp, 0.3_dp, 0.8_dp, 8.0_dp/9, 1.0_dp, 1.0_dp]
    real(dp), parameter :: a(6, 2:7) = reshape([real(dp) :: &
      0.2_dp, 0, 0, 0, 0, 0, &
      0.075_dp, 0.225_dp, 0, 0, 0, 0, &
      44.0_dp/45, -56.0_dp/15, 32.0_dp/9, 0, 0, 0, &
      19372.0_dp/6561, -25360.0_dp/2187, 64448.0_dp/6561, -212.0_dp/729, 0, 0, &
      9017.0_dp/3168, -355.0_dp/33, 46732.0_dp/5247, 49.0_dp/176, -5103.0_dp/18656, 0, &
      35.0_dp/384, 0, 500.0_dp/1113, 125.0_dp/192, -2187.0_dp/6784, 11.0_dp/84], [6, 6])
    real(dp), parameter :: e(7) = [real(dp) :: 71.0_dp/57600, 0, -71.0_dp/16695, 71.0_dp/1920, &
                                   -17253.0_dp/339200, 22.0_dp/525, -0.025_dp]
    real(dp) :: k(size(scale), 7), y(size(scale)), trial(size(scale)), t, h, step, error
    integer :: segment, stage, i, steps
    logical :: lands

    y = states(1, :)
    h = huge(h)
    steps = 0
    do segment = 1, size(stops) - 1
      t = stops(segment)
      call rates(segment, t, y, k(:, 1))
      do while (t < stops(segment + 1))
        steps = steps + 1
        if (.not. all(abs(k(:, 1)) <= huge(t))) then
          write (error_unit, "(a, g0.6)") "a rate is not finite at time ", t
          status = status_failed
        else if (steps > spare_steps + 20*segment) then
          status = status_stiff
        end if
        if (status /= 0) return
        lands = h >= stops(segment + 1) - t
        step = min(h, stops(segment + 1) - t)
        do stage = 2, 7
          do i = 1, size(y)
            trial(i) = y(i) + step*dot_product(k(i, :stage - 1), a(:stage - 1, stage))
          end do
          call rates(segment, t + c(stage)*step, trial, k(:, stage))
        end do
        error = 0.0_dp
        do i = 1, size(y)
          error = error + (dot_product(k(i, :), e)/(max(abs(y(i)), abs(trial(i))) + scale(i)))**2
        end do
        error = step*sqrt(error)/tolerance
        if (.not. error < huge(t)) error = huge(t)
        if (error <= 1.0_dp) then
          t = merge(stops(segment + 1), t + step, lands)
          y = trial
          k(:, 1) = k(:, 7)
          if (lands) cycle
        end if
        h = step*min(5.0_dp, max(0.1_dp, 0.9_dp*max(error, 1e-10_dp)**(-0.2_dp)))
      end do
      if (h < huge(h)/2) h = 1.2_dp*h  ! steps that land do not lengthen it
      states(segment + 1, :) = y
    end do
  end subroutine integrate

end module pt_desolve
