! A group of lanes: the unit of work in each, and their share of the job's arrays.
module PT_GROUP
  use, intrinsic :: iso_c_binding, only: c_associated, c_f_pointer, c_int, c_int64_t
  use pt_math, only: dp
  use pt_interface, only: array, job, unit
  use PT_LANES, only: lanes, parts
  implicit none
  private
  public :: group, new_group, view, gather, scatter, given_states

  type :: group
    type(unit) :: units(lanes)
    integer :: experiment(lanes)
    integer :: used  !! lanes after these repeat the first, and write nothing
  end type group

contains

  ! The b-th group of `units`.
  pure function new_group(units, b) result(g)
    type(unit), intent(in) :: units(:)
    integer, intent(in) :: b
    type(group) :: g
    integer :: l

    g%used = min(lanes, size(units) - (b - 1)*lanes)
    do l = 1, lanes
      g%units(l) = units((b - 1)*lanes + merge(l, 1, l <= g%used))
      g%experiment(l) = g%units(l)%experiment
    end do
  end function new_group

  ! Row `row`, of `width` values, of one unit's share of an array.
  function view(source, work_unit, row, width) result(values)
    type(array), intent(in) :: source
    type(unit), intent(in) :: work_unit
    integer, intent(in) :: row, width
    real(dp), pointer, contiguous :: values(:), whole(:, :, :)
    integer(c_int64_t) :: before

    call c_f_pointer(source%values, whole, [source%size, source%directions, source%members])
    before = int(row - 1, c_int64_t)*width
    values => whole(before + 1:before + width, min(int(work_unit%direction, c_int64_t), source%directions), &
                    min(int(work_unit%member, c_int64_t), source%members))
  end function view

  ! Reads a row of an input, and of its tangent, into each lane. Row 0 reads as zeros.
  subroutine gather(g, source, tangent, rows, values)
    type(group), intent(in) :: g
    type(array), intent(in) :: source, tangent
    integer, intent(in) :: rows(lanes)
    real(dp), intent(out) :: values(:, :, :)
    real(dp), pointer, contiguous :: row(:)
    type(array) :: both(2)
    integer :: l, part

    both = [source, tangent]
    do part = 1, parts
      do l = 1, lanes
        if (rows(l) == 0 .or. .not. c_associated(both(part)%values)) then
          values(l, :, part) = 0.0_dp
        else
          row => view(both(part), g%units(l), rows(l), size(values, 2))
          values(l, :, part) = row
        end if
      end do
    end do
  end subroutine gather

  ! Writes each lane's values to a row of an array, if that is wanted. Rows below 1 are left out.
  subroutine scatter(g, destination, rows, values)
    type(group), intent(in) :: g
    type(array), intent(in) :: destination
    integer, intent(in) :: rows(lanes)
    real(dp), intent(in) :: values(:, :)
    real(dp), pointer, contiguous :: row(:)
    integer :: l

    if (.not. c_associated(destination%values)) return
    do l = 1, g%used
      if (rows(l) < 1) cycle
      row => view(destination, g%units(l), rows(l), size(values, 2))
      row = values(l, :)
    end do
  end subroutine scatter

  ! Where a lane's initial value overrules `initialise`.
  function given_states(work, g, n_states) result(given)
    type(job), intent(in) :: work
    type(group), intent(in) :: g
    integer, intent(in) :: n_states
    logical :: given(lanes, n_states)
    integer(c_int), pointer, contiguous :: flags(:, :)
    integer :: l

    call c_f_pointer(work%schedule%given, flags, [n_states, work%schedule%n_experiments])
    do l = 1, lanes
      given(l, :) = flags(:, g%experiment(l)) /= 0
    end do
  end function given_states

end module PT_GROUP
