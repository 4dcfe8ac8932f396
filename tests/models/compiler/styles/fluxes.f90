! Synthetic. A matrix of fluxes between pools, with options, guards and an iteration, as in water-column models.
module pond_model
  use pond_types
  implicit none
  private
  public :: rates, initialise

  integer, parameter :: n = 1, phy(*) = [2, 3, 4], zoo(*) = [5, 6], det = 7, pools = det
  real(dp), parameter :: knots(4) = [0, 5, 12, 30], factors(4) = [0.1, 0.4, 1.0, 0.7]
  real(dp), parameter :: taste(3, 2) = reshape([1.0, 0.5], [3, 2], pad=[0.25])
  real(dp) :: efficiency = 0.7
  enum, bind(c)
    enumerator :: linear = 1, quadratic
    enumerator :: saturating
  end enum

contains

  pure function interpolated(x) result(y)
    real(dp), intent(in) :: x
    real(dp) :: y
    integer :: i

    y = factors(ubound(factors, 1))
    if (x >= knots(size(knots))) return
    do i = 1, size(knots) - 2
      if (x < knots(i + 1)) exit
    end do
    y = factors(i) + (x - knots(i))*(factors(i + 1) - factors(i))/(knots(i + 1) - knots(i))
  end function

  pure real(dp) function acidity(carbon) result(h)
    real(dp), intent(in) :: carbon
    real(dp) :: change
    integer :: passes

    h = 1
    passes = 0
    newton: do
      change = (h**3 + h - carbon)/(3*h**2 + 1)
      h = h - change
      passes = passes + 1
      if (abs(change) < 1e-8*h .or. passes >= 30) exit newton
    end do newton
  end function

  pure recursive function chain(rate, links) result(through)
    real(dp), intent(in) :: rate
    integer, intent(in) :: links
    real(dp) :: through

    through = 1
    if (links > 0) through = rate/(1 + rate)*chain(rate, links - 1)
  end function

  pure function shares(weights)
    real(dp), intent(in) :: weights(:)
    real(dp) :: shares(size(weights))
    shares = weights/(sum(weights) + tiny(1.0_dp))
  end function

  pure subroutine rates(t, x, p, f, dx)
    real(dp), intent(in) :: t
    type(state), intent(in) :: x
    type(parameters), intent(in) :: p
    type(forcing), intent(in) :: f
    type(state), intent(out) :: dx
    real(dp), dimension(pools) :: c, change
    real(dp) :: flux(pools, pools), growth
    real(dp), allocatable :: eaten(:, :), losses(:)
    logical :: lit
    integer :: i, j

    c = max([x%N, x%P, x%Z, x%D], epsilon(c))
    flux = 0
    lit = f%light > 20
    if (lit) growth = interpolated(f%temperature)*acidity(1 + c(n)/(1 + c(n)))
    if (lit .and. c(n) > 1) flux(n, phy) = growth*p%mu*c(phy)

    allocate (eaten(0:2, size(zoo)))
    do concurrent (j=1:2, i=1:3, taste(i, j) > 0.2)
      eaten(i - 1, j) = p%g*taste(i, j)*c(phy(i))*c(zoo(j))
    end do
    flux(phy, zoo) = efficiency*eaten
    flux(phy, det) = sum(eaten, 2)*shares(c(phy))
    deallocate (eaten)

    losses = p%m*c(zoo)
    select case (nint(p%option))
    case (quadratic)
      losses = losses*c(zoo)
    case (saturating:)
      losses = losses*c(zoo)/(p%k + c(zoo))
    end select
    if (allocated(losses) .and. .not. allocated(eaten)) flux(zoo, det) = losses
    losses = [losses, chain(p%k, 3)]

    recycling: block
      real(dp) :: rate
      rate = losses(3)*norm2(pack(c, [(mod(i, 2) == 0, i=1, pools)]))
      if (c(det) < 0.4) exit recycling
      flux(det, n) = rate*c(det)
    end block recycling

    forall (i=1:pools) change(i) = sum(flux(:, i)) - sum(flux(i, :))
    dx = state(change(n), change(phy), change(zoo), change(det))
  end subroutine rates

  pure subroutine initialise(p, x)
    type(parameters), intent(in) :: p
    type(state), intent(inout) :: x

    where (p%mu > 1) x%P = x%P*p%mu
  end subroutine
end module pond_model
