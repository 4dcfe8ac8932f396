! Solves (I - step*J) x = b in every lane, by LU factors.
!
! No rows are exchanged. The factors then do not depend on the states' units, a state that is 30 orders smaller than the
! others keeps its digits, and the zeros of a sparse J can be passed over. A vanishing pivot makes Newton's method
! fail, and the shorter step that follows moves the matrix toward I.
module PT_LINEAR
  use pt_math, only: dp
  use PT_LANES, only: lanes, any_nonzero
  implicit none
  private
  public :: factorise, solve

contains

  ! Replaces J by the factors, with the inverses of the pivots on the diagonal.
  pure subroutine factorise(n, step, matrix)
    integer, intent(in) :: n
    real(dp), intent(in) :: step(lanes)
    real(dp), intent(inout) :: matrix(lanes, n, n)
    real(dp) :: pivot(lanes), entry(lanes)
    integer :: i, j, k, l

    do j = 1, n
      do i = 1, n
        matrix(:, i, j) = merge(1.0_dp, 0.0_dp, i == j) - step*matrix(:, i, j)
      end do
    end do
    do k = 1, n
      pivot = 1.0_dp/matrix(:, k, k)
      matrix(:, k, k) = pivot
      do i = k + 1, n
        matrix(:, i, k) = matrix(:, i, k)*pivot
      end do
      do j = k + 1, n
        entry = matrix(:, k, j)
        if (.not. any_nonzero(entry + 0.0_dp)) cycle  ! the sum makes -0 into 0
        do i = k + 1, n
          !GCC$ ivdep
          do l = 1, lanes
            matrix(l, i, j) = matrix(l, i, j) - matrix(l, i, k)*entry(l)
          end do
        end do
      end do
    end do
  end subroutine factorise

  ! Replaces b by x.
  pure subroutine solve(n, factors, x)
    integer, intent(in) :: n
    real(dp), intent(in) :: factors(lanes, n, n)
    real(dp), intent(inout) :: x(lanes, n)
    real(dp) :: known(lanes)
    integer :: i, k

    do k = 1, n - 1
      known = x(:, k)
      do i = k + 1, n
        x(:, i) = x(:, i) - factors(:, i, k)*known
      end do
    end do
    do k = n, 1, -1
      known = x(:, k)*factors(:, k, k)
      x(:, k) = known
      do i = 1, k - 1
        x(:, i) = x(:, i) - factors(:, i, k)*known
      end do
    end do
  end subroutine solve

end module PT_LINEAR
