! The stages of an explicit step: y(i) = y(1) + h sum_j a(j, i) k(j), where k(i) holds the rates at y(i).
! The error of the step is h sum_j e(j) k(j).
module PT_EXPLICIT
  use, intrinsic :: iso_c_binding, only: c_f_pointer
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
  public :: take_stages, estimate_error, set_local_error

contains

  ! For the groups from `first` to `final`. With `shared`, all their lanes have the same times and forcing, and all that
  ! the model does with those alone is done once. In a tangent sweep they are then directions of one run, so all that
  ! the model does for that run is done once too.
  subroutine take_stages(first, final, shared, v)
    integer, intent(in) :: first, final
    logical, intent(in) :: shared
    type(batch), intent(inout) :: v

    ! Each stage is compiled with its own weights.
    call take_stage(2, first, final, shared, v)
    call take_stage(3, first, final, shared, v)
    call take_stage(4, first, final, shared, v)
    call take_stage(5, first, final, shared, v)
    call take_stage(6, first, final, shared, v)
    call take_stage(7, first, final, shared, v)
  end subroutine take_stages

  subroutine take_stage(stage, first, final, shared, v)
    integer, value, intent(in) :: stage, first, final
    logical, value, intent(in) :: shared
    type(batch), intent(inout) :: v
    real(dp), pointer, contiguous :: y(:, :), k(:)
    real(dp) :: elapsed(lanes)
    integer :: rows, b

    rows = v%table%n_states*parts
    do b = first, merge(first, final, shared .or. lanes == 1)
      elapsed = v%u(b)%elapsed + c(stage)*v%u(b)%step
      call drive(v%at(min(b, v%cursors)), elapsed, v%u(b)%arrays(1, 1))
    end do
    do b = first, merge(first, final, lanes == 1)
      call c_f_pointer(v%u(b)%arrays(1, 1)%x, y, [lanes*rows, last])
      call c_f_pointer(v%u(b)%arrays(1, 1)%y, k, [lanes*rows*last])
      call combine(stage, rows, v%u(b)%step, k, y(:, 1), y(:, stage))
    end do
    call call_kernel(v%table, of_rates, merge(shared_form, whole_form, shared), final - first + 1, v%stride, &
                     v%u(first)%arrays(:, stage))
    if (.not. v%fed) return
    do b = first, final
      call add_feed(stage, v%u(b))
    end do
  end subroutine take_stage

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

  ! The sum over the states of (error per unit of time, over twice the state's size)**2. It is not finite if the new
  ! state is not. `flips` is negative in each lane where a state has changed its sign.
  pure subroutine estimate_error(n, y, k, floor, squares, flips)
    integer, intent(in) :: n
    real(dp), intent(in) :: y(lanes, n, parts, spare), k(lanes, n, parts, spare), floor(lanes, n)
    real(dp), intent(out) :: squares(lanes)
    integer(int64), intent(out) :: flips(lanes)
    real(dp) :: rate
    integer :: i, l

    squares = 0.0_dp
    flips = 0
    !GCC$ novector
    do i = 1, n
      do l = 1, lanes
        rate = 0.0_dp*y(l, i, 1, last) + e(1)*k(l, i, 1, 1) + e(3)*k(l, i, 1, 3) + e(4)*k(l, i, 1, 4) &
               + e(5)*k(l, i, 1, 5) + e(6)*k(l, i, 1, 6) + e(7)*k(l, i, 1, 7)
        squares(l) = squares(l) + (rate*rough_inverse(abs(y(l, i, 1, 1)) + floor(l, i) + abs(y(l, i, 1, last))))**2
        flips(l) = ior(flips(l), ieor(transfer(y(l, i, 1, 1), 1_int64), transfer(y(l, i, 1, last), 1_int64)))
      end do
    end do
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
