! What crosses the C interface of the ocean. ocean/host.py declares the same types. Boxes are ordered by column, from
! the top down. Indices start at 0, and shapes are in Fortran order. Times and rates are in the card's unit.
module pt_ocean_types
  use, intrinsic :: iso_c_binding, only: c_double, c_f_pointer, c_int, c_loc, c_ptr
  use pt_math, only: dp
  use pt_table, only: kernel_table, tangent_form, vector_adjoint_form, vector_form
  use pt_cells, only: cell_arrays, call_cells
  implicit none
  private
  public :: blend, job, ocean, open_ocean, call_biology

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
    real(c_double) :: dt
    integer(c_int) :: boxes, columns, steps, states, variables, forcing
    integer(c_int) :: parameters                         !! the biology's, and then Martin's exponent
    integer(c_int) :: attenuation, light, optical_depth  !! places among the parameters and the forcing, from 1; or 0
  end type job

  ! The last dimension of p, f and y holds the values and then, if there is one, their tangent or adjoint.
  type :: ocean
    type(job) :: job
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
    real(dp), allocatable :: passing(:)                             !! (box): share of the particles from above
    real(dp), allocatable :: kept(:)                                !! (box): 1 at the floor, else 0
    real(dp), allocatable :: per_volume(:), p(:, :), f(:, :, :), y(:, :, :)
    real(dp), allocatable :: optical(:, :), flux(:, :)              !! (box, part); flux is through the lower face
  end type ocean

contains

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
  end subroutine open_ocean

  ! With two parts, the tangent or, if `backward`, the adjoint, which adds to the second parts of x, p and f.
  subroutine call_biology(o, routine, step, parts, backward, x)
    type(ocean), target, intent(inout) :: o
    integer, intent(in) :: routine, step, parts
    logical, intent(in) :: backward
    real(dp), target, intent(inout) :: x(o%job%boxes, o%job%states, parts)
    type(kernel_table), pointer :: biology
    type(cell_arrays) :: arrays(2)
    integer :: part, form

    do part = 1, parts
      arrays(part) = cell_arrays(c_loc(x(1, 1, part)), c_loc(o%p(1, part)), c_loc(o%f(1, 1, part)), &
                                 c_loc(o%y(1, 1, part)))
    end do
    form = merge(vector_adjoint_form, tangent_form, backward)
    if (parts == 1) form = vector_form
    call c_f_pointer(o%job%biology, biology)
    call call_cells(biology, routine, form, o%job%boxes, step*o%job%dt, arrays)
  end subroutine call_biology

end module pt_ocean_types
