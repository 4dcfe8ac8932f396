! All that happens within a column but mixing: light, biology, export and sinking, with their tangent and adjoint.
module pt_ocean_sources
  use, intrinsic :: iso_c_binding, only: c_f_pointer
  use pt_math, only: dp
  use pt_table, only: of_rates
  use pt_ocean_types, only: ocean, call_biology
  implicit none
  private
  public :: drive, drive_back, let_fall, sources, sources_back

contains

  ! Fills the forcing of each box. Its optical depth is tau = (attenuation + sum(shading*x))*thickness, and the light at
  ! the top of a lit box is that of the surface times exp(-tau) of each box above.
  subroutine drive(o, step, parts, x)
    type(ocean), intent(inout) :: o
    integer, intent(in) :: step, parts
    real(dp), intent(in) :: x(o%job%boxes, o%job%states, parts)
    real(dp), pointer, contiguous :: early(:), late(:)
    real(dp) :: share, light, above
    integer :: j, part, s, column, k

    do j = 1, o%job%forcing
      if (j == o%job%light .or. j == o%job%optical_depth) cycle
      call c_f_pointer(o%blends(j, step)%early, early, [o%job%boxes])
      call c_f_pointer(o%blends(j, step)%late, late, [o%job%boxes])
      o%f(:, j, 1) = early + o%blends(j, step)%share*(late - early)
    end do
    if (o%job%attenuation == 0) return

    do part = 1, parts
      o%optical(:, part) = o%p(o%job%attenuation, part)*o%thickness
      do s = 1, o%job%states
        j = o%shading(s)
        if (j > 0) o%optical(:, part) = o%optical(:, part) + o%p(j, part)*x(:, s, 1)*o%thickness
        if (j > 0 .and. part == 2) o%optical(:, 2) = o%optical(:, 2) + o%p(j, 1)*x(:, s, 2)*o%thickness
      end do
      if (o%job%optical_depth > 0) o%f(:, o%job%optical_depth, part) = o%optical(:, part)
    end do
    j = o%job%light
    if (j == 0) return

    call c_f_pointer(o%blends(j, step)%early, early, [o%job%columns])
    call c_f_pointer(o%blends(j, step)%late, late, [o%job%columns])
    share = o%blends(j, step)%share
    do column = 1, o%job%columns
      light = early(column) + share*(late(column) - early(column))
      above = 0.0_dp
      do k = o%first(column) + 1, o%first(column) + o%lit(column)
        if (k > o%first(column) + 1) light = light*exp(-o%optical(k - 1, 1))
        o%f(k, j, 1) = light
        if (parts == 2) o%f(k, j, 2) = -light*above
        above = above + o%optical(k, parts)
      end do
    end do
  end subroutine drive

  ! Passes the adjoint of the forcing on to those of x and p, and clears it.
  subroutine drive_back(o, x)
    type(ocean), intent(inout) :: o
    real(dp), intent(inout) :: x(o%job%boxes, o%job%states, 2)
    real(dp) :: below
    integer :: j, s, column, k

    if (o%job%attenuation > 0) then
      o%optical(:, 2) = 0.0_dp
      if (o%job%optical_depth > 0) o%optical(:, 2) = o%f(:, o%job%optical_depth, 2)
      j = o%job%light
      do column = 1, merge(o%job%columns, 0, j > 0)
        below = 0.0_dp
        do k = o%first(column) + o%lit(column), o%first(column) + 1, -1
          o%optical(k, 2) = o%optical(k, 2) - below
          below = below + o%f(k, j, 1)*o%f(k, j, 2)
        end do
      end do
      o%optical(:, 2) = o%optical(:, 2)*o%thickness
      o%p(o%job%attenuation, 2) = o%p(o%job%attenuation, 2) + sum(o%optical(:, 2))
      do s = 1, o%job%states
        j = o%shading(s)
        if (j == 0) cycle
        o%p(j, 2) = o%p(j, 2) + sum(o%optical(:, 2)*x(:, s, 1))
        x(:, s, 2) = x(:, s, 2) + o%p(j, 1)*o%optical(:, 2)
      end do
    end if
    o%f(:, :, 2) = 0.0_dp
  end subroutine drive_back

  ! The rates q of all states: the biology's, the particles that return, and (F_(k-1) - F_k)/V_k for a state that sinks,
  ! with the upstream flux F_k = speed*x_k*opening_k.
  subroutine sources(o, step, parts, x, q)
    type(ocean), intent(inout) :: o
    integer, intent(in) :: step, parts
    real(dp), intent(inout) :: x(o%job%boxes, o%job%states, parts)
    real(dp), intent(out) :: q(o%job%boxes, o%job%states, parts)
    integer :: s, j, part, n

    n = o%job%boxes
    call drive(o, step, parts, x)
    call call_biology(o, of_rates, step, parts, .false., x)
    q = o%y(:, :o%job%states, :parts)
    do s = 1, o%job%states
      do part = 1, merge(parts, 0, any(abs(o%export(:, s)) > 0.0_dp))
        call let_fall(o, s, part, q(:, s, part))
      end do
      j = o%sinking(s)
      do part = 1, merge(parts, 0, j > 0)
        o%flux(1:, part) = o%p(j, part)*x(:, s, 1)*o%opening
        if (part == 2) o%flux(1:, 2) = o%flux(1:, 2) + o%p(j, 1)*x(:, s, 2)*o%opening
        q(:, s, part) = q(:, s, part) + (o%flux(:n - 1, part) - o%flux(1:, part))*o%per_volume
      end do
    end do
  end subroutine sources

  ! Returns what the rates lose to state s, by the Martin curve: F_k = loss_k*V_k + passing_k*F_(k-1), and box k gains
  ! loss_k + (F_(k-1) - F_k)/V_k. Nothing passes the floor, so no column feeds the next.
  subroutine let_fall(o, s, part, q)
    type(ocean), intent(inout) :: o
    integer, intent(in) :: s, part
    real(dp), intent(inout) :: q(o%job%boxes)
    real(dp) :: falling
    integer :: j, k, n

    n = o%job%boxes
    associate (flux => o%flux(1:, part))
      flux = 0.0_dp
      do j = 1, o%job%states
        flux = flux + o%export(j, s)*o%y(:, j, part)
      end do
      q = q + flux
      flux = flux*o%volume*(1.0_dp - o%kept)
      if (part == 2) flux = flux - o%p(o%job%parameters, 2)*o%fall*o%passing*o%flux(:n - 1, 1)
      falling = 0.0_dp
      do k = 1, n
        falling = flux(k) + o%passing(k)*falling
        flux(k) = falling
      end do
    end associate
    q = q + (o%flux(:n - 1, part) - o%flux(1:, part))*o%per_volume
  end subroutine let_fall

  ! Adds the derivatives of sum(weights*q) to the second parts of x and p. That for Martin's exponent takes another
  ! call of the biology, and so is made only if `whole`.
  subroutine sources_back(o, step, whole, x, weights)
    type(ocean), intent(inout) :: o
    integer, intent(in) :: step
    logical, intent(in) :: whole
    real(dp), intent(inout) :: x(o%job%boxes, o%job%states, 2)
    real(dp), intent(in) :: weights(o%job%boxes, o%job%states)
    real(dp), allocatable :: gain(:), unused(:)
    real(dp) :: rising
    integer :: s, j, k, n, b

    n = o%job%boxes
    b = o%job%parameters
    call drive(o, step, 1, x)
    if (whole) call call_biology(o, of_rates, step, 1, .false., x)
    o%y(:, :o%job%states, 2) = weights
    do s = 1, o%job%states
      ! What a unit gains by passing the lower face of a box.
      gain = -weights(:, s)*o%per_volume
      gain(:n - 1) = gain(:n - 1) + weights(2:, s)*o%per_volume(2:)
      j = o%sinking(s)
      if (j > 0) o%p(j, 2) = o%p(j, 2) + sum(gain*o%opening*x(:, s, 1))
      if (j > 0) x(:, s, 2) = x(:, s, 2) + o%p(j, 1)*gain*o%opening
      if (.not. any(abs(o%export(:, s)) > 0.0_dp)) cycle
      rising = 0.0_dp
      do k = n, 1, -1
        gain(k) = gain(k) + rising
        rising = o%passing(k)*gain(k)
      end do
      do j = 1, o%job%states
        o%y(:, j, 2) = o%y(:, j, 2) + o%export(j, s)*(weights(:, s) + gain*o%volume*(1.0_dp - o%kept))
      end do
      if (.not. whole) cycle
      unused = gain
      call let_fall(o, s, 1, unused)
      o%p(b, 2) = o%p(b, 2) - sum(gain*o%fall*o%passing*o%flux(:n - 1, 1))
    end do
    call call_biology(o, of_rates, step, 2, .true., x)
    call drive_back(o, x)
  end subroutine sources_back

end module pt_ocean_sources
