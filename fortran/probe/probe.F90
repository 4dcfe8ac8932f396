! Evaluates a model's routines at given points, before the engine is trusted with them. It is a program of its own, so
! that a crash or an endless loop cannot take Python along.
! models/kernels/gfortran/probe.py writes `pt_probed`, and the points.
program pt_probe
  use pt_math, only: dp
  use pt_probed, only: n_inputs, n_outputs, primal
  implicit none
  real(dp) :: t, u(n_inputs), y(n_outputs)
  integer :: points, results, status

  open (newunit=points, file="points", access="stream", action="read")
  open (newunit=results, file="results", access="stream", action="write", status="replace")
  do
    read (points, iostat=status) t, u
    if (status /= 0) exit
    call primal(t, u, y)
    write (results) y
#if PT_DERIVATIVES
    call write_jacobians()
#endif
  end do
  close (results)

#if PT_DERIVATIVES
contains

  ! By the tangent, by the adjoint, then by central differences with three steps. Each is (output, input).
  subroutine write_jacobians()
    use pt_probed, only: primal_d, primal_b
    real(dp), allocatable :: jacobian(:, :)
    real(dp) :: direction(n_inputs), weights(n_outputs), gradient(n_inputs), up(n_outputs), down(n_outputs)
    integer :: i, j, k

    allocate (jacobian(n_outputs, n_inputs))
    do j = 1, n_inputs
      direction = 0.0_dp
      direction(j) = 1.0_dp
      call primal_d(t, u, direction, jacobian(:, j))
    end do
    write (results) jacobian
    do i = 1, n_outputs
      weights = 0.0_dp
      weights(i) = 0.5_dp
      gradient = 0.0_dp
      ! In two halves, since the engine relies on the parameters' adjoints to accumulate.
      call primal_b(t, u, gradient, weights)
      call primal_b(t, u, gradient, weights)
      jacobian(i, :) = gradient
    end do
    write (results) jacobian
    do k = 4, 6
      do j = 1, n_inputs
        direction = 0.0_dp
        direction(j) = u(j)/10.0_dp**k
        call primal(t, u + direction, up)
        call primal(t, u - direction, down)
        jacobian(:, j) = (up - down)/(2.0_dp*direction(j))
      end do
      write (results) jacobian
    end do
  end subroutine write_jacobians
#endif

end program pt_probe
