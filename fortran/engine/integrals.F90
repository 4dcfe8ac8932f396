! The integral over time of every variable, by the weights of the step's own stages.
module PT_INTEGRALS
  use pt_math, only: dp
  use pt_table, only: of_integrands
  use pt_stepper, only: method, last
  use PT_LANES, only: lanes, parts, whole_form
  use PT_CURSOR, only: cursor
  use PT_SOLUTION, only: solution, evaluate
  use PT_BATCH, only: batch
  implicit none
  private
  public :: average_step, add_step

  real(dp), parameter :: shortest = 1.0e-5_dp  ! of the segment; a jump in an integrand asks for no shorter step

contains

  ! Sets each variable's mean over the step. `error` is the largest of an observable that is read, squared, over the
  ! tolerance. It is measured against the geometric mean of what the step and the whole segment would add.
  subroutine average_step(rule, v, at, u, error)
    type(method), intent(in) :: rule
    type(batch), intent(in) :: v
    type(cursor), intent(in) :: at
    type(solution), intent(inout) :: u
    real(dp), intent(out) :: error(lanes)
    real(dp), dimension(lanes, u%table%n_variables) :: estimate, largest
    real(dp) :: relative(lanes)
    integer :: stage, part, i

    u%mean = 0.0_dp
    estimate = 0.0_dp
    largest = tiny(1.0_dp)
    do stage = 1, last
      if (rule%weights(stage) == 0.0_dp .and. rule%errors(stage) == 0.0_dp) cycle
      call evaluate(of_integrands, whole_form, stage, u%elapsed + rule%times(stage)*u%step, at, u)
      do part = 1, parts
        call add_share(size(estimate, 2), rule%weights(stage), u%results(:, :, part), u%mean(:, :, part))
      end do
      call add_share(size(estimate, 2), rule%errors(stage), u%results(:, :, 1), estimate)
      largest = max(largest, abs(u%results(:, :size(largest, 2), 1)))
    end do
    error = 0.0_dp
    do i = u%n + 1, size(estimate, 2)
      if (v%integrated(i) == 0) cycle
      relative = (estimate(:, i)/(largest(:, i)*v%tolerance))**2*(u%step*at%per_length)
      error = merge(relative, error, relative > error .and. u%step > shortest*at%length)
    end do
  end subroutine average_step

  pure subroutine add_share(rows, weight, values, total)
    integer, intent(in) :: rows
    real(dp), intent(in) :: weight, values(lanes, rows)
    real(dp), intent(inout) :: total(lanes, rows)

    total = total + weight*values
  end subroutine add_share

  pure subroutine add_step(rows, step, mean, integral)
    integer, intent(in) :: rows
    real(dp), intent(in) :: step(lanes), mean(lanes, rows)
    real(dp), intent(inout) :: integral(lanes, rows)
    integer :: i

    do i = 1, rows
      integral(:, i) = integral(:, i) + merge(step*mean(:, i), 0.0_dp, step > 0.0_dp)
    end do
  end subroutine add_step

end module PT_INTEGRALS
