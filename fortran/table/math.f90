! The real kind, and an `exp` that the compiler can inline and vectorise on every platform.
module pt_math
  use, intrinsic :: iso_fortran_env, only: int64, real64
  implicit none
  private
  public :: dp, exp

  integer, parameter :: dp = real64

  ! Extends the intrinsic, which still serves other kinds.
  interface exp
    module procedure inline_exp
  end interface exp

contains

  ! Within 2 units in the last place, also for subnormal results; overflow gives infinity, and NaN stays NaN.
  elemental function inline_exp(x) result(y)
    real(dp), intent(in) :: x
    real(dp) :: y
    real(dp), parameter :: per_ln2 = 1.4426950408889634_dp
    real(dp), parameter :: ln2_high = 0.6931471803691238_dp, ln2_low = 1.9082149292705877e-10_dp
    ! Adding this rounds to a whole number k, and leaves k plus two exponent biases in the low bits.
    real(dp), parameter :: shifter = 1.5_dp*2.0_dp**52 + 2046.0_dp
    real(dp), parameter :: infinity = transfer(int(z"7FF0000000000000", int64), 1.0_dp)
    ! Chebyshev fit of (exp(r) - 1 - r)/r**2 for |r| <= ln(2)/2.
    real(dp), parameter :: c(2:11) = [0.5000000000000001_dp, 0.16666666666666669_dp, 0.04166666666662413_dp, &
                                      0.008333333333330062_dp, 0.0013888888917213717_dp, 1.9841269863053618e-4_dp, &
                                      2.4801521295954376e-5_dp, 2.7557268459997064e-6_dp, 2.7620088445409746e-7_dp, &
                                      2.510038549551032e-8_dp]
    real(dp) :: shifted, k, r, r2, r4, low, middle, high
    integer(int64) :: bits, half

    shifted = x*per_ln2 + shifter
    k = shifted - shifter
    r = (x - k*ln2_high) - k*ln2_low
    r2 = r*r
    r4 = r2*r2
    low = 1.0_dp + (r + r2*(c(2) + c(3)*r))
    middle = (c(4) + c(5)*r) + r2*(c(6) + c(7)*r)
    high = (c(8) + c(9)*r) + r2*(c(10) + c(11)*r)
    ! 2**k is applied as two factors, since it may itself be out of range.
    bits = transfer(shifted, bits)
    half = shiftr(bits, 1)
    y = ((low + r4*(middle + r4*high))*transfer(shiftl(half, 52), y))*transfer(shiftl(bits - half, 52), y)
    if (x > 710.0_dp) y = infinity
    if (x < -746.0_dp) y = 0.0_dp
  end function inline_exp

end module pt_math
