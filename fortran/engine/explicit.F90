! The stages of an explicit step: y(i) = y(1) + h sum_j a(j, i) k(j), where k(i) holds the rates at y(i).
! The error of the step is h sum_j e(j) k(j).
module PT_EXPLICIT
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_loc
  use, intrinsic :: iso_fortran_env, only: int64
  use pt_math, only: dp
  use pt_table, only: call_kernel, of_rates
  use pt_stepper, only: stages, last, spare, a, c, e, rough_inverse
  use PT_LANES, only: lanes, parts, shared_form, whole_form
  use PT_CURSOR, only: drive
  use PT_SOLUTION, only: solution, add_feed
  use PT_BATCH, only: batch
  implicit none
  private
  public :: take_stages, set_local_error

contains

  ! For the groups from `first` to `final`. With `shared`, all their lanes have the same times and forcing, and all that
  ! the model does with those alone is done once. In a tangent sweep they are then directions of one run, so all that
  ! the model does for that run is done once too.
  subroutine take_stages(first, final, shared, v)
    integer, intent(in) :: first, final
    logical, intent(in) :: shared
    type(batch), intent(inout) :: v

    ! A small model spends much of its time in the loops over its states, so those are compiled for each small size.
    select case (v%table%n_states)
    case (2)
      call take_sized_stages(2, first, final, shared, v)
    case (3)
      call take_sized_stages(3, first, final, shared, v)
    case (4)
      call take_sized_stages(4, first, final, shared, v)
    case (5)
      call take_sized_stages(5, first, final, shared, v)
    case (6)
      call take_sized_stages(6, first, final, shared, v)
    case (7)
      call take_sized_stages(7, first, final, shared, v)
    case default
      call take_sized_stages(v%table%n_states, first, final, shared, v)
    end select
  end subroutine take_stages

  subroutine take_sized_stages(n, first, final, shared, v)
    integer, value, intent(in) :: n, first, final
    logical, value, intent(in) :: shared
    type(batch), intent(inout) :: v
    real(dp) :: elapsed(lanes)
    integer :: stage, b

    do stage = 2, last
      do b = first, merge(first, final, shared .or. lanes == 1)
        elapsed = v%u(b)%elapsed + c(stage)*v%u(b)%step
        call drive(v%at(min(b, v%cursors)), elapsed, v%u(b)%arrays(1, 1))
      end do
      ! Each case is compiled with its own weights.
      select case (stage)
      case (2)
        call combine_groups(2, n*parts, first, final, v)
      case (3)
        call combine_groups(3, n*parts, first, final, v)
      case (4)
        call combine_groups(4, n*parts, first, final, v)
      case (5)
        call combine_groups(5, n*parts, first, final, v)
      case (6)
        call combine_groups(6, n*parts, first, final, v)
      case (7)
        call combine_groups(7, n*parts, first, final, v)
      end select
      call call_kernel(v%table, of_rates, merge(shared_form, whole_form, shared), final - first + 1, v%stride, &
                       v%u(first)%arrays(:, stage))
      if (.not. v%fed) cycle
      do b = first, final
        call add_feed(stage, v%u(b))
      end do
    end do
    do b = first, merge(first, final, lanes == 1)
      call estimate_error(n, v%weight, v%u(b))
    end do
  end subroutine take_sized_stages

  subroutine combine_groups(stage, rows, first, final, v)
    integer, value, intent(in) :: stage, rows, first, final
    type(batch), intent(inout) :: v
    real(dp), pointer, contiguous :: y(:, :)
    integer :: b

    do b = first, merge(first, final, lanes == 1)
      ! The rates of all stages follow their states.
      call c_f_pointer(v%u(b)%arrays(1, 1)%x, y, [lanes*rows, 2*spare])
      call combine(stage, rows, v%u(b)%step, y(:, spare + 1:), y(:, 1), y(:, stage))
    end do
  end subroutine combine_groups

  ! The state at a stage. The newest rate enters last, since all else can be done while it is being computed.
  pure subroutine combine(stage, rows, step, k, start, y)
    integer, intent(in) :: stage, rows
    real(dp), intent(in) :: step(lanes), k(lanes, rows, stage - 1), start(lanes, rows)
    real(dp), intent(out) :: y(lanes, rows)
    real(dp) :: total, weight(lanes, stages)
    integer :: i, j, l

    !GCC$ unroll 6
    do j = 1, stage - 1
      weight(:, j) = a(j, stage)*step
    end do
    !GCC$ novector
    !GCC$ unroll 8
    do i = 1, rows
      !GCC$ ivdep
      do l = 1, lanes
        ! The step's result is rounded once at the size of the state; the stages before it can afford more.
        total = merge(-0.0_dp, start(l, i), stage == last)
        !GCC$ unroll 6
        do j = 1, stage - 1
          if (a(j, stage) /= 0.0_dp) total = total + weight(l, j)*k(l, i, j)
        end do
        y(l, i) = merge(start(l, i) + total, total, stage == last)
      end do
    end do
  end subroutine combine

  ! Sets the step's error: the weighted sum over the states of (error over twice the state's size)**2, or `huge` if the
  ! new state is not finite. Sets `doubt` to 1 where a state has changed its sign, and otherwise to 0.
  subroutine estimate_error(n, weight, u)
    integer, value, intent(in) :: n
    real(dp), intent(in) :: weight
    type(solution), intent(inout) :: u
    real(dp), pointer, contiguous :: y(:, :, :, :), floor(:, :)
    real(dp) :: squares(lanes), rate
    integer(int64) :: flips(lanes)
    integer :: i, l

    call c_f_pointer(u%arrays(1, 1)%x, y, [lanes, n, parts, 2*spare])
    call c_f_pointer(c_loc(u%floor), floor, [lanes, n])
    squares = 0.0_dp
    flips = 0
    !GCC$ novector
    !GCC$ unroll 4
    do i = 1, n
      do l = 1, lanes
        associate (old => y(l, i, 1, 1), new => y(l, i, 1, last))
          rate = 0.0_dp*new + e(1)*y(l, i, 1, spare + 1) + e(3)*y(l, i, 1, spare + 3) + e(4)*y(l, i, 1, spare + 4) &
                 + e(5)*y(l, i, 1, spare + 5) + e(6)*y(l, i, 1, spare + 6) + e(7)*y(l, i, 1, spare + 7)
          squares(l) = squares(l) + (rate*rough_inverse(abs(old) + floor(l, i) + abs(new)))**2
          flips(l) = ior(flips(l), ieor(transfer(old, 1_int64), transfer(new, 1_int64)))
        end associate
      end do
    end do
    squares = squares*(weight*u%step**2)
    u%error = merge(squares, huge(1.0_dp), squares < huge(1.0_dp))
    u%doubt = merge(1.0_dp, 0.0_dp, flips < 0)
  end subroutine estimate_error

  ! The error of each state, for a closer look at one lane's step.
  pure subroutine set_local_error(l, u)
    integer, intent(in) :: l
    type(solution), intent(inout) :: u
    integer :: i

    do i = 1, u%n
      u%local_error(l, i) = u%step(l)*dot_product(e, u%k(l, i, 1, :last))
    end do
  end subroutine set_local_error

end module PT_EXPLICIT
