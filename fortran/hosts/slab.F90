! The mixed layer: a kernel table that wraps a biology's. A template for one width of lanes, PT_WIDTH.
!
! The biology sees one cell, as thick as the layer's depth H. Each state X then gains
!   lateral + exchange*(below - X) - X*sinking/H,  with exchange = (w_mix + max(dH/dt, 0))/H,
! since a layer that shoals keeps its concentrations (Evans and Parslow 1985).
module PT_SLAB
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_int, c_int64_t, c_intptr_t, c_loc, c_ptr
  use pt_math, only: dp
  use pt_table, only: kernel_table, operands, call_kernel, of_rates, of_setup, scalar_adjoint_form, tangent_form, &
                      vector_adjoint_form
  implicit none
  private
  public :: slab_kernel

  integer, parameter :: lanes = PT_WIDTH
  ! What the host works out, among the sources of the biology's forcing.
  integer, parameter :: optical_depth = -1, centre = -2, thickness = -3

  ! The table's context: these, then `roles` for each state, then the source of each of the biology's forcings.
  ! All are places among the slab's parameters or forcing, counted from 1; or 0 for none.
  type, bind(c) :: layer
    integer(c_int) :: attenuation, w_mix, mixed_layer, deepening
  end type layer

  type, bind(c) :: roles
    integer(c_int) :: shading, sinking, below, lateral
  end type roles

  ! One group's operands, or their tangents or adjoints.
  type :: arrays_of
    real(dp), pointer, contiguous :: x(:, :), p(:, :), f(:, :), y(:, :)
  end type arrays_of

contains

  ! The biology's parameters come first among the slab's.
  subroutine slab_kernel(table, routine, form, groups, stride, arrays) bind(c, name="pt_slab_"//PT_NAME)
    type(kernel_table), intent(in) :: table
    integer(c_int), value, intent(in) :: routine, form, groups
    integer(c_int64_t), value, intent(in) :: stride
    type(operands), intent(in) :: arrays(2)
    type(kernel_table), pointer :: biology
    type(layer), pointer :: places
    type(roles), pointer, contiguous :: states(:)
    integer(c_int), pointer, contiguous :: context(:)
    integer :: b

    call c_f_pointer(table%inner, biology)
    if (routine == of_setup) then
      call call_kernel(biology, routine, form, groups, stride, arrays)
      return
    end if
    call c_f_pointer(table%context, context, [4 + 4*table%n_states + biology%n_forcing])
    call c_f_pointer(table%context, places)
    call c_f_pointer(c_loc(context(5)), states, [table%n_states])
    do b = 0, groups - 1
      call evaluate_group(table, biology, routine, form, places, states, context(5 + 4*table%n_states:), &
                          [moved(arrays(1), b*stride), moved(arrays(2), b*stride)])
    end do
  end subroutine slab_kernel

  type(operands) function moved(arrays, doubles)
    type(operands), intent(in) :: arrays
    integer(c_int64_t), intent(in) :: doubles

    moved = operands(along(arrays%t), along(arrays%x), along(arrays%p), along(arrays%f), along(arrays%constants), &
                     along(arrays%modes), along(arrays%y))
  contains
    type(c_ptr) function along(address)
      type(c_ptr), intent(in) :: address

      along = transfer(transfer(address, 1_c_intptr_t) + 8*doubles, address)
    end function along
  end function moved

  subroutine evaluate_group(table, biology, routine, form, places, states, sources, arrays)
    type(kernel_table), intent(in) :: table, biology
    integer, intent(in) :: routine, form
    type(layer), intent(in) :: places
    type(roles), intent(in) :: states(table%n_states)
    integer(c_int), intent(in) :: sources(biology%n_forcing)
    type(operands), intent(in) :: arrays(2)
    real(dp), target :: cell(lanes, biology%n_forcing + 1, 2)
    type(operands) :: inside(2)
    type(arrays_of) :: v, d

    call open_arrays(table, arrays(1), v)
    call open_arrays(table, arrays(2), d)
    inside = arrays
    inside(1)%f = c_loc(cell(1, 1, 1))
    inside(2)%f = c_loc(cell(1, 1, 2))
    call surround(places, states, sources, v%x, v%p, v%f, cell(:, :, 1))
    if (form == tangent_form) call surround_tangent(places, states, sources, v, d, cell(:, :, 2))
    call call_kernel(biology, routine, form, 1, 0_c_int64_t, inside)
    if (form == scalar_adjoint_form .or. form == vector_adjoint_form) then
      d%f = 0.0_dp
      call surround_adjoint(places, states, sources, v, cell(:, :, 2), d)
      if (routine == of_rates) call mix_adjoint(places, states, v, d)
    else if (routine == of_rates) then
      call mix(places, states, v%x, v%p, v%f, v%y)
      if (form == tangent_form) call mix_tangent(places, states, v, d)
    end if
  end subroutine evaluate_group

  subroutine open_arrays(table, addresses, arrays)
    type(kernel_table), intent(in) :: table
    type(operands), intent(in) :: addresses
    type(arrays_of), intent(out) :: arrays

    call c_f_pointer(addresses%x, arrays%x, [lanes, table%n_states])
    call c_f_pointer(addresses%p, arrays%p, [lanes, table%n_parameters])
    call c_f_pointer(addresses%f, arrays%f, [lanes, table%n_forcing])
    call c_f_pointer(addresses%y, arrays%y, [lanes, table%n_states])
  end subroutine open_arrays

  ! The attenuation by the states x, with the coefficients p.
  ! allow(assumed-size)
  pure function shade(states, p, x) result(attenuation)
    type(roles), intent(in) :: states(:)
    real(dp), intent(in) :: p(lanes, *), x(lanes, *)
    real(dp) :: attenuation(lanes)
    integer :: s

    attenuation = 0.0_dp
    do s = 1, size(states)
      if (states(s)%shading > 0) attenuation = attenuation + p(:, states(s)%shading)*x(:, s)
    end do
  end function shade

  ! Sets the biology's forcing.
  ! allow(assumed-size)
  pure subroutine surround(places, states, sources, x, p, f, cell)
    type(layer), intent(in) :: places
    type(roles), intent(in) :: states(:)
    integer(c_int), intent(in) :: sources(:)
    real(dp), intent(in) :: x(lanes, *), p(lanes, *), f(lanes, *)
    real(dp), intent(out) :: cell(lanes, size(sources))
    integer :: j

    do j = 1, size(sources)
      select case (sources(j))
      case (optical_depth)
        cell(:, j) = (p(:, places%attenuation) + shade(states, p, x))*f(:, places%mixed_layer)
      case (centre)
        cell(:, j) = 0.5_dp*f(:, places%mixed_layer)
      case (thickness)
        cell(:, j) = f(:, places%mixed_layer)
      case default
        cell(:, j) = f(:, sources(j))
      end select
    end do
  end subroutine surround

  ! All of the biology's forcing but the optical depth is linear in the slab's.
  pure subroutine surround_tangent(places, states, sources, v, d, cell)
    type(layer), intent(in) :: places
    type(roles), intent(in) :: states(:)
    integer(c_int), intent(in) :: sources(:)
    type(arrays_of), intent(in) :: v, d
    real(dp), intent(out) :: cell(lanes, size(sources))
    real(dp) :: attenuation(lanes)
    integer :: j

    call surround(places, states, sources, v%x, v%p, d%f, cell)
    do j = 1, size(sources)
      if (sources(j) /= optical_depth) cycle
      attenuation = d%p(:, places%attenuation) + shade(states, d%p, v%x) + shade(states, v%p, d%x)
      cell(:, j) = cell(:, j) + attenuation*v%f(:, places%mixed_layer)
    end do
  end subroutine surround_tangent

  subroutine surround_adjoint(places, states, sources, v, cell, b)
    type(layer), intent(in) :: places
    type(roles), intent(in) :: states(:)
    integer(c_int), intent(in) :: sources(:)
    type(arrays_of), intent(in) :: v
    real(dp), intent(in) :: cell(lanes, size(sources))
    type(arrays_of), intent(inout) :: b
    real(dp) :: depthb(lanes), attenuationb(lanes)
    integer :: j, s

    depthb = 0.0_dp
    do j = 1, size(sources)
      select case (sources(j))
      case (optical_depth)
        depthb = depthb + cell(:, j)*(v%p(:, places%attenuation) + shade(states, v%p, v%x))
        attenuationb = cell(:, j)*v%f(:, places%mixed_layer)
        call add(attenuationb, b%p(:, places%attenuation))
        do s = 1, size(states)
          if (states(s)%shading == 0) cycle
          call add(attenuationb*v%x(:, s), b%p(:, states(s)%shading))
          call add(attenuationb*v%p(:, states(s)%shading), b%x(:, s))
        end do
      case (centre)
        depthb = depthb + 0.5_dp*cell(:, j)
      case (thickness)
        depthb = depthb + cell(:, j)
      case default
        call add(cell(:, j), b%f(:, sources(j)))
      end select
    end do
    call add(depthb, b%f(:, places%mixed_layer))
  end subroutine surround_adjoint

  pure subroutine add(term, total)
    real(dp), intent(in) :: term(lanes)
    real(dp), intent(inout) :: total(lanes)

    total = total + term
  end subroutine add

  ! An entry of an array, or 0 for the place 0.
  ! allow(assumed-size)
  pure function entry(array, place)
    real(dp), intent(in) :: array(lanes, *)
    integer, intent(in) :: place
    real(dp) :: entry(lanes)

    entry = 0.0_dp
    if (place > 0) entry = array(:, place)
  end function entry

  ! Adds the layer's physics to the rates.
  ! allow(assumed-size)
  pure subroutine mix(places, states, x, p, f, rates)
    type(layer), intent(in) :: places
    type(roles), intent(in) :: states(:)
    real(dp), intent(in) :: x(lanes, *), p(lanes, *), f(lanes, *)
    real(dp), intent(inout) :: rates(lanes, size(states))
    real(dp) :: per_depth(lanes), speed(lanes), flux(lanes)
    integer :: s

    per_depth = 1.0_dp/f(:, places%mixed_layer)
    speed = p(:, places%w_mix) + max(f(:, places%deepening), 0.0_dp)
    do s = 1, size(states)
      flux = speed*(entry(f, states(s)%below) - x(:, s)) - entry(p, states(s)%sinking)*x(:, s)
      rates(:, s) = rates(:, s) + (p(:, states(s)%lateral) + per_depth*flux)
    end do
  end subroutine mix

  subroutine mix_tangent(places, states, v, d)
    type(layer), intent(in) :: places
    type(roles), intent(in) :: states(:)
    type(arrays_of), intent(in) :: v
    type(arrays_of), intent(inout) :: d
    real(dp), dimension(lanes) :: per_depth, speed, speedd, contrast, sinking, flux, fluxd
    integer :: s

    per_depth = 1.0_dp/v%f(:, places%mixed_layer)
    speed = v%p(:, places%w_mix) + max(v%f(:, places%deepening), 0.0_dp)
    speedd = d%p(:, places%w_mix) + merge(d%f(:, places%deepening), 0.0_dp, v%f(:, places%deepening) > 0.0_dp)
    do s = 1, size(states)
      contrast = entry(v%f, states(s)%below) - v%x(:, s)
      sinking = entry(v%p, states(s)%sinking)
      flux = speed*contrast - sinking*v%x(:, s)
      fluxd = speedd*contrast + speed*entry(d%f, states(s)%below) - (speed + sinking)*d%x(:, s) &
              - entry(d%p, states(s)%sinking)*v%x(:, s)
      fluxd = d%p(:, states(s)%lateral) + per_depth*(fluxd - flux*per_depth*d%f(:, places%mixed_layer))
      call add(fluxd, d%y(:, s))
    end do
  end subroutine mix_tangent

  subroutine mix_adjoint(places, states, v, b)
    type(layer), intent(in) :: places
    type(roles), intent(in) :: states(:)
    type(arrays_of), intent(in) :: v
    type(arrays_of), intent(inout) :: b
    real(dp), dimension(lanes) :: per_depth, speed, speedb, depthb, contrast, sinking, fluxb
    integer :: s

    per_depth = 1.0_dp/v%f(:, places%mixed_layer)
    speed = v%p(:, places%w_mix) + max(v%f(:, places%deepening), 0.0_dp)
    speedb = 0.0_dp
    depthb = 0.0_dp
    do s = 1, size(states)
      contrast = entry(v%f, states(s)%below) - v%x(:, s)
      sinking = entry(v%p, states(s)%sinking)
      fluxb = per_depth*b%y(:, s)
      speedb = speedb + fluxb*contrast
      depthb = depthb - fluxb*per_depth*(speed*contrast - sinking*v%x(:, s))
      call add(b%y(:, s), b%p(:, states(s)%lateral))
      call add(-fluxb*(speed + sinking), b%x(:, s))
      if (states(s)%below > 0) call add(fluxb*speed, b%f(:, states(s)%below))
      if (states(s)%sinking > 0) call add(-fluxb*v%x(:, s), b%p(:, states(s)%sinking))
    end do
    call add(speedb, b%p(:, places%w_mix))
    speedb = merge(speedb, 0.0_dp, v%f(:, places%deepening) > 0.0_dp)
    call add(speedb, b%f(:, places%deepening))
    call add(depthb, b%f(:, places%mixed_layer))
  end subroutine mix_adjoint

end module PT_SLAB
