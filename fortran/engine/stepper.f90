! The Runge-Kutta pairs, and their step control.
module pt_stepper
  use, intrinsic :: iso_fortran_env, only: int64
  use pt_math, only: dp
  implicit none
  private
  public :: method, explicit_pair, implicit_pair, discrete_map, last, spare
  public :: stages, a, c, e, diagonal, a_implicit, c_implicit, e_implicit
  public :: most_growth, stretch, step_factor, coarse, rough_inverse, too_small

  ! Dormand and Prince (1980), order 5(4). Stage `stages + 1` is the end of the step, and the first stage of the next.
  integer, parameter :: stages = 6
  integer, parameter :: last = stages + 1   ! where every method leaves the end of its step
  integer, parameter :: spare = stages + 2  ! where the model is tried at other points

  ! a(j, i) is the weight of rate j in stage i.
  real(dp), parameter :: a(stages, 2:stages + 1) = reshape([ &
    1/5.0_dp, 0.0_dp, 0.0_dp, 0.0_dp, 0.0_dp, 0.0_dp, &
    3/40.0_dp, 9/40.0_dp, 0.0_dp, 0.0_dp, 0.0_dp, 0.0_dp, &
    44/45.0_dp, -56/15.0_dp, 32/9.0_dp, 0.0_dp, 0.0_dp, 0.0_dp, &
    19372/6561.0_dp, -25360/2187.0_dp, 64448/6561.0_dp, -212/729.0_dp, 0.0_dp, 0.0_dp, &
    9017/3168.0_dp, -355/33.0_dp, 46732/5247.0_dp, 49/176.0_dp, -5103/18656.0_dp, 0.0_dp, &
    35/384.0_dp, 0.0_dp, 500/1113.0_dp, 125/192.0_dp, -2187/6784.0_dp, 11/84.0_dp], [stages, stages])
  real(dp), parameter :: c(stages + 1) = [0.0_dp, 0.2_dp, 0.3_dp, 0.8_dp, 8/9.0_dp, 1.0_dp, 1.0_dp]
  ! Weights of the error estimate.
  real(dp), parameter :: e(stages + 1) = [71/57600.0_dp, 0.0_dp, -71/16695.0_dp, 71/1920.0_dp, &
                                          -17253/339200.0_dp, 22/525.0_dp, -1/40.0_dp]

  ! The L-stable implicit part of ARK4(3)6L[2]SA, of Kennedy and Carpenter (2003). Its first stage is explicit, and its
  ! last is the end of the step. No stage lies beyond the step, where the forcing would have to be extrapolated.
  real(dp), parameter :: diagonal = 0.25_dp
  real(dp), parameter :: a_implicit(stages, 2:stages) = reshape([ &
    0.25_dp, diagonal, 0.0_dp, 0.0_dp, 0.0_dp, 0.0_dp, &
    8611/62500.0_dp, -1743/31250.0_dp, diagonal, 0.0_dp, 0.0_dp, 0.0_dp, &
    5012029/34652500.0_dp, -654441/2922500.0_dp, 174375/388108.0_dp, diagonal, 0.0_dp, 0.0_dp, &
    15267082809.0_dp/155376265600.0_dp, -71443401/120774400.0_dp, 730878875/902184768.0_dp, 2285395/8070912.0_dp, &
    diagonal, 0.0_dp, &
    82889/524892.0_dp, 0.0_dp, 15625/83664.0_dp, 69875/102672.0_dp, -2260/8211.0_dp, diagonal], [stages, stages - 1])
  real(dp), parameter :: c_implicit(stages) = [0.0_dp, 0.5_dp, 0.332_dp, 0.62_dp, 0.85_dp, 1.0_dp]
  real(dp), parameter :: e_implicit(stages) = a_implicit(:, stages) - [ &
    4586570599.0_dp/29645900160.0_dp, 0.0_dp, 178811875/945068544.0_dp, 814220225/1159782912.0_dp, &
    -3700637/11593932.0_dp, 61727/225920.0_dp]

  ! What the parts of the engine that serve every method need to know of one.
  type :: method
    integer :: kind
    real(dp) :: times(last), weights(last), errors(last)  !! of each stage, within the step and in its two sums
  end type method

  integer, parameter, public :: explicit_step = 1, implicit_step = 2, discrete_step = 3
  ! As parameters, these would be built anew at each call.
  type(method), protected :: explicit_pair = method(explicit_step, c, [a(:, last), 0.0_dp], e)
  type(method), protected :: implicit_pair = method(implicit_step, [c_implicit, 1.0_dp], &
                                                    [a_implicit(:, stages), 0.0_dp], [e_implicit, 0.0_dp])
  type(method), protected :: discrete_map = method(discrete_step, 0.0_dp, [1, 0, 0, 0, 0, 0, 0], 0.0_dp)

  real(dp), parameter :: most_growth = 4.0_dp, most_shrinkage = 0.25_dp
  real(dp), parameter :: stretch = 1.125_dp  ! a step may be this much longer than proposed, to land on a cut

contains

  ! The next step over this one, for a squared error relative to the tolerance: about 0.9*error**(-0.1).
  ! The bits of a real are nearly its logarithm, so shifts take the root and the divider stays free for the model.
  elemental function step_factor(error) result(factor)
    real(dp), intent(in) :: error  !! finite, and not negative
    real(dp) :: factor
    integer(int64), parameter :: one = transfer(1.0_dp, 1_int64)
    integer(int64), parameter :: offset = transfer(0.95_dp, 1_int64) + shiftr(one, 3) - shiftr(one, 5)
    integer(int64) :: bits

    bits = transfer(error, bits)
    factor = coarse(transfer(offset - shiftr(bits, 3) + shiftr(bits, 5), factor))
    factor = min(most_growth, max(most_shrinkage, factor))
  end function step_factor

  ! 1/x to within 6%, for positive x.
  elemental function rough_inverse(x) result(inverse)
    real(dp), intent(in) :: x
    real(dp) :: inverse

    inverse = transfer(int(z"7FDE623822FC16E6", int64) - transfer(x, 1_int64), x)
  end function rough_inverse

  ! Rounds down to four significant bits. Steps chosen from such numbers stay the same under a small change of the
  ! inputs, so the computed result is smooth there, and the sweeps give its exact derivatives.
  elemental function coarse(x) result(rounded)
    real(dp), intent(in) :: x
    real(dp) :: rounded

    rounded = transfer(iand(transfer(x, 1_int64), shiftl(-1_int64, 49)), x)
  end function coarse

  elemental logical function too_small(step, elapsed, length)
    real(dp), intent(in) :: step, elapsed, length

    too_small = step > 0.0_dp .and. step < max(1.0e-14_dp*elapsed, 1.0e-30_dp*length)
  end function too_small

end module pt_stepper
