! What crosses the C interface of the ocean. models/kernels/_bridge_hosts.pyx declares the same types. Boxes are ordered
! by column, from the top down. Indices start at 0, and shapes are in Fortran order.
! Times and rates are in the card's unit.
module pt_ocean_types
  use, intrinsic :: iso_c_binding, only: c_associated, c_double, c_f_pointer, c_int, c_loc, c_null_ptr, c_ptr
  use pt_math, only: dp
  use pt_table, only: kernel_table, of_rates, tangent_form, vector_adjoint_form, vector_form, vector_lanes
  use pt_cells, only: cell_arrays, cell_operands, call_cells, set_up_cells
  implicit none
  private
  public :: blend, job, ocean, open_ocean, set_up_biology, call_biology

  integer, parameter, public :: of_explicit = -1, of_implicit = 0  ! among a step's blends; the forcing follows

  ! A field at one step: early + share*(late - early).
  type, bind(c) :: blend
    type(c_ptr) :: early, late
    real(c_double) :: share
  end type blend

  ! `ocean` documents the arrays.
  type, bind(c) :: job
    type(c_ptr) :: biology  !! its kernel_table
    type(c_ptr) :: first, lit, rows, neighbours, blends, volume, thickness, opening, fall, shading, sinking, export
    type(c_ptr) :: least    !! or null, where the transport keeps all states positive
    real(c_double) :: dt
    integer(c_int) :: boxes, columns, steps, states, variables, forcing
    integer(c_int) :: parameters                         !! the biology's, and then Martin's exponent
    integer(c_int) :: attenuation, light, optical_depth  !! places among the parameters and the forcing, from 1; or 0
  end type job

  ! The last dimension of p, f and y holds the values and then, if there is one, their tangent or adjoint.
  type :: ocean
    type(job) :: job
    type(kernel_table), pointer :: biology => null()
    integer(c_int), pointer, contiguous :: first(:) => null()       !! (column + 1): the boxes before each
    integer(c_int), pointer, contiguous :: lit(:) => null()         !! (column): its boxes that get light
    integer(c_int), pointer, contiguous :: rows(:) => null()        !! (box + 1): the explicit entries before each
    integer(c_int), pointer, contiguous :: neighbours(:) => null()  !! (explicit entry): its box
    integer(c_int), pointer, contiguous :: shading(:) => null()     !! (state): its parameter, from 1; or 0
    integer(c_int), pointer, contiguous :: sinking(:) => null()     !! the same
    type(blend), pointer, contiguous :: blends(:, :) => null()      !! (field, step); light is by column
    real(dp), pointer, contiguous :: volume(:) => null(), thickness(:) => null()
    real(dp), pointer, contiguous :: opening(:) => null()           !! (box): area towards the next; 0 at the floor
    real(dp), pointer, contiguous :: fall(:) => null()              !! (box): log(bottom/top); 0 if lit
    real(dp), pointer, contiguous :: export(:, :) => null()         !! (state whose rate counts, state that returns)
    real(dp), pointer, contiguous :: least(:) => null()             !! (state): the least value that the biology sees
    real(dp), allocatable :: seen(:, :, :)                          !! (box, state, part): max(x, least)
    real(dp), allocatable :: constants(:, :, :)                     !! (lane, constant, part) of the biology's setup
    real(dp), allocatable :: passing(:)                             !! (box): share of the particles from above
    real(dp), allocatable :: kept(:)                                !! (box): 1 at the floor, else 0
    real(dp), allocatable :: per_volume(:), p(:, :), f(:, :, :), y(:, :, :)
    real(dp), allocatable :: optical(:, :), flux(:, :)              !! (box, part); flux is through the lower face
  end type ocean

contains

  ! Martin's flux falls as depth^-b, so a box passes on the share (bottom/top)^-b of the particles from above.
  subroutine open_ocean(given, parts, p, o)
    type(job), intent(in) :: given
    integer, intent(in) :: parts
    real(dp), intent(in) :: p(given%parameters, parts)
    type(ocean), intent(out) :: o
    integer :: n

    n = given%boxes
    o%job = given
    call c_f_pointer(given%first, o%first, [given%columns + 1])
    call c_f_pointer(given%lit, o%lit, [given%columns])
    call c_f_pointer(given%rows, o%rows, [n + 1])
    call c_f_pointer(given%neighbours, o%neighbours, [o%rows(n + 1)])
    call c_f_pointer(given%shading, o%shading, [given%states])
    call c_f_pointer(given%sinking, o%sinking, [given%states])
    call c_f_pointer(given%blends, o%blends, [given%forcing + 2, given%steps])
    o%blends(of_explicit:, 0:) => o%blends
    call c_f_pointer(given%volume, o%volume, [n])
    call c_f_pointer(given%thickness, o%thickness, [n])
    call c_f_pointer(given%opening, o%opening, [n])
    call c_f_pointer(given%fall, o%fall, [n])
    call c_f_pointer(given%export, o%export, [given%states, given%states])
    o%p = p
    o%per_volume = 1.0_dp/o%volume
    o%kept = merge(0.0_dp, 1.0_dp, o%opening > 0.0_dp)
    o%passing = (1.0_dp - o%kept)*exp(-p(given%parameters, 1)*o%fall)
    allocate (o%f(n, max(given%forcing, 1), parts), o%y(n, given%variables, parts), source=0.0_dp)
    allocate (o%optical(n, parts), o%flux(0:n, parts), source=0.0_dp)
    if (c_associated(given%least)) then
      call c_f_pointer(given%least, o%least, [given%states])
      allocate (o%seen(n, given%states, parts))
    end if
    call c_f_pointer(given%biology, o%biology)
    allocate (o%constants(vector_lanes, o%biology%n_constants + 1, parts), source=0.0_dp)
    call set_up_biology(o, vector_form)
  end subroutine open_ocean

  ! The biology's constants, or also their tangent. After an adjoint run, passes their adjoint on to that of p.
  subroutine set_up_biology(o, form)
    type(ocean), target, intent(inout) :: o
    integer, intent(in) :: form
    type(cell_operands) :: arrays(2)
    integer :: part

    do part = 1, size(o%p, 2)
      arrays(part) = cell_operands(cell_arrays(c_null_ptr, c_loc(o%p(1, part)), c_null_ptr, c_null_ptr), &
                                   c_loc(o%constants(1, 1, part)))
    end do
    call set_up_cells(o%biology, form, arrays)
  end subroutine set_up_biology

  ! y = routine(x). The rates see max(x, least): a matrix with negative entries takes states below zero, where terms
  ! such as N/(K + N) have poles. With two parts, the tangent or, if `backward`, the adjoint, which adds to the second
  ! parts of x, p and f.
  subroutine call_biology(o, routine, step, parts, backward, x)
    type(ocean), target, intent(inout) :: o
    integer, intent(in) :: routine, step, parts
    logical, intent(in) :: backward
    real(dp), target, intent(inout) :: x(o%job%boxes, o%job%states, parts)
    type(cell_operands) :: arrays(2)
    logical :: is_limited
    integer :: part, form, s

    is_limited = routine == of_rates .and. associated(o%least)
    do part = 1, parts
      arrays(part) = cell_operands(cell_arrays(c_loc(x(1, 1, part)), c_loc(o%p(1, part)), c_loc(o%f(1, 1, part)), &
                                               c_loc(o%y(1, 1, part))), c_loc(o%constants(1, 1, part)))
      if (is_limited) arrays(part)%arrays%x = c_loc(o%seen(1, 1, part))
    end do
    form = merge(vector_adjoint_form, tangent_form, backward)
    if (parts == 1) form = vector_form

    if (is_limited) then
      do s = 1, o%job%states
        o%seen(:, s, 1) = merge(o%least(s), x(:, s, 1), x(:, s, 1) < o%least(s))
        if (form == tangent_form) o%seen(:, s, 2) = merge(0.0_dp, x(:, s, 2), x(:, s, 1) < o%least(s))
      end do
      if (backward) o%seen(:, :, 2) = 0.0_dp
    end if
    call call_cells(o%biology, routine, form, o%job%boxes, step*o%job%dt, arrays)
    if (is_limited .and. backward) then
      do s = 1, o%job%states
        x(:, s, 2) = x(:, s, 2) + merge(0.0_dp, o%seen(:, s, 2), x(:, s, 1) < o%least(s))
      end do
    end if
  end subroutine call_biology

end module pt_ocean_types
