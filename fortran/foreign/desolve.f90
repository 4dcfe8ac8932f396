! The solver's side of the calling convention of R's deSolve, for the kernel of one_at_a_time.f90.
! models/blackbox/legacy/desolve.py compiles it with a user's files, and writes the module pt_forwarding.
module pt_foreign
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_int
  use, intrinsic :: iso_fortran_env, only: error_unit, dp => real64
  use pt_forwarding, only: pt_derivs, pt_initforc, pt_initfunc
  use pt_table, only: kernel_table, of_initialise, of_rates
  implicit none
  private
  public :: evaluate

  integer, parameter :: status_misused = 86  ! as in models/blackbox/legacy/server.py
  integer, parameter :: spare_outputs = 1024  ! room for those that were not declared

  integer :: n_forcing = 0
  integer, allocatable :: ip(:)
  real(dp), allocatable :: parms(:), yout(:)
  real(dp), pointer :: forcs(:) => null()

contains

  ! The routine is told its parameters at the first call, and again whenever they have changed.
  subroutine evaluate(table, routine, t, x, p, f, y)
    type(kernel_table), intent(in) :: table
    integer, intent(in) :: routine
    real(dp), intent(in) :: t, x(:), p(:), f(:)
    real(dp), intent(out) :: y(:)
    real(dp) :: time, states(size(x)), rates(size(x))
    integer :: n

    if (routine /= of_rates) y(:size(x)) = x
    if (routine == of_initialise .or. (routine /= of_rates .and. size(y) == size(x))) return
    if (.not. allocated(parms)) then
      call read_context(table, p)
      call pt_initfunc(give_parameters)
      call pt_initforc(keep_forcing)
    else if (any(parms(:size(p)) /= p)) then
      parms(:size(p)) = p
      call pt_initfunc(give_parameters)
    end if
    if (associated(forcs)) forcs = f

    ! Copies, since the routine may write to its arguments.
    n = size(x)
    time = t
    states = x
    rates = 0.0_dp
    call pt_derivs(n, time, states, rates, yout, ip)
    if (routine == of_rates) then
      y = rates
    else
      y(size(x) + 1:) = yout(:size(y) - size(x))
    end if
  end subroutine evaluate

  ! The context holds the numbers of constants, of rpar and of ipar; then those, with two integers for each real.
  subroutine read_context(table, p)
    type(kernel_table), intent(in) :: table
    real(dp), intent(in) :: p(:)
    integer(c_int), pointer :: context(:)
    real(dp), allocatable :: reals(:)
    integer :: n_constants, n_rpar, n_ipar, n_outputs, last_of_reals

    call c_f_pointer(table%context, context, [3])
    n_constants = context(1)
    n_rpar = context(2)
    n_ipar = context(3)
    last_of_reals = 3 + 2*(n_constants + n_rpar)
    call c_f_pointer(table%context, context, [last_of_reals + n_ipar])
    reals = transfer(context(4:last_of_reals), 1.0_dp, n_constants + n_rpar)

    n_forcing = table%n_forcing
    n_outputs = table%n_variables - table%n_states
    parms = [p, reals(:n_constants)]
    yout = [spread(0.0_dp, 1, n_outputs), reals(n_constants + 1:), spread(0.0_dp, 1, spare_outputs)]
    ip = [n_outputs, n_outputs + n_rpar, 3 + n_ipar, context(last_of_reals + 1:)]
  end subroutine read_context

  subroutine give_parameters(n, values)
    integer, intent(in) :: n
    real(dp), intent(out) :: values(n)

    call check_count("parameters and constants", n, size(parms))
    values = parms
  end subroutine give_parameters

  subroutine keep_forcing(n, values)
    integer, intent(in) :: n
    real(dp), intent(inout), target :: values(n)

    call check_count("forcing variables", n, n_forcing)
    forcs => values
  end subroutine keep_forcing

  ! Each run has a process of its own, which this may end.
  subroutine check_count(what, asked, given)
    character(len=*), intent(in) :: what
    integer, intent(in) :: asked, given

    if (asked == given) return
    write (error_unit, "(a, i0, 3a, i0)") "it asks for ", asked, " ", what, ", but is given ", given
    stop status_misused, quiet=.true.
  end subroutine check_count

end module pt_foreign
