! Synthetic. Each group is an object with its own traits, as in the frameworks for coupled models.
module pond_kinds
  use, intrinsic :: iso_fortran_env, only: wide => real64, error_unit
  implicit none
  integer, parameter :: rk = selected_real_kind(13)
  real(wide), parameter :: pi = 4*atan(1.0_rk), per_second = 1.0_rk/86400
  logical, parameter :: verbose = .false.
  character(len=*), parameter :: version = "1.0"
end module pond_kinds

module pond_groups
  use pond_kinds
  implicit none
  private
  public :: alga, optimum, growth, limited, curve

  type :: optimum
    real(rk) :: centre = 15, width(2) = [8.0, 4.0]
  end type

  type :: alga
    real(rk) :: rate, half
    type(optimum) :: warmth = optimum()
    logical :: inhibited = .false.
  end type alga

  interface limited
    module procedure by_one, by_all, by_count
  end interface

  abstract interface
    pure function curve(light) result(factor)
      import :: rk
      real(rk), intent(in) :: light
      real(rk) :: factor
    end function
  end interface

contains

  elemental real(rk) function by_one(food, half)
    real(rk), intent(in) :: food, half
    by_one = food/(half + food)
  end function

  pure real(rk) function by_all(foods, half)
    real(rk), intent(in) :: foods(:), half
    by_all = minval(by_one(foods, half))
  end function

  pure real(rk) function by_count(count)
    integer, intent(in) :: count
    by_count = 1.0/count
  end function

  function growth(self, light, temperature, response, floor) result(rate)
    type(alga), intent(in) :: self
    real(rk), intent(in) :: light, temperature
    procedure(curve) :: response
    real(rk), intent(in), optional :: floor
    real(rk) :: rate

    associate (w => self%warmth)
      rate = self%rate*exp(-((temperature - w%centre)/w%width(merge(1, 2, temperature < w%centre)))**2)
    end associate
    rate = rate*response(light)
    if (self%inhibited) rate = rate*exp(-light/300)
    if (present(floor)) rate = max(rate, floor)
    if (verbose) write (error_unit, *) version, rate
  end function
end module pond_groups

module pond_model
  use pond_types
  use pond_kinds, only: rk, pi
  use pond_groups, limitation => limited
  use pt_formulations, only: smith => light_smith, holling_3
  use, intrinsic :: ieee_arithmetic
  implicit none
contains

  pure function saturating(light) result(factor)
    real(rk), intent(in) :: light
    real(rk) :: factor
    factor = smith(light, 30.0_rk)
  end function

  subroutine rates(t, x, p, f, dx)
    real(dp), intent(in) :: t
    type(state), intent(in) :: x
    type(parameters), intent(in) :: p
    type(forcing), intent(in) :: f
    type(state), intent(out) :: dx
    type(alga) :: algae(size(x%P))
    real(rk) :: light, uptake(size(x%P))
    integer :: i

    light = f%light*max(0.0_rk, sin(2*pi*t))
    if (ieee_is_nan(light) .or. .not. ieee_is_finite(light)) light = 0
    algae = [(alga(half=p%k*i, rate=p%mu(i)), i=1, 3)]
    algae(2:)%inhibited = .true.
    algae%warmth%centre = [10, 14, 18]
    algae(3)%warmth = optimum(width=2.0)
    do i = 1, size(algae)
      uptake(i) = growth(algae(i), light, f%temperature, saturating)
    end do
    uptake(1) = growth(algae(1), response=saturating, temperature=f%temperature, light=light, floor=0.01_rk)
    uptake = uptake*limitation(x%N, algae%half)*x%P

    dx = state(N=-sum(uptake), P=uptake, Z=0, D=0)
    dx%Z(1) = p%g*limitation(x%P, p%k)*limitation(size(x%Z))
    call transfer_mass(p%m*x%Z, dx%Z, dx%P(:2))
    dx%D = holling_3(sum(x%Z), p%k)
  end subroutine rates

  elemental subroutine transfer_mass(flux, from, to)
    real(rk), intent(in) :: flux
    real(rk), intent(inout) :: from, to
    from = from - flux
    to = to + flux
  end subroutine
end module pond_model
