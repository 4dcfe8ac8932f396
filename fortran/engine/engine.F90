! The engine and the mixed layer as one translation unit, for models of any size. The engine has three instances: for
! one lane, for groups of eight, and for groups of eight with a tangent.
#include "table/math.f90"
#include "table/table.f90"
#include "table/cells.f90"
#include "engine/interface.f90"
#include "engine/stepper.f90"
#define PT_SLAB PT_MODULE(slab)

#define PT_NAME "scalar"
#define PT_MODULE(name) pt_scalar_/**/name
#define PT_WIDTH 1
#define PT_PARTS 1
#include "engine/instance.inc"
#include "hosts/slab.F90"
#undef PT_NAME
#undef PT_MODULE
#undef PT_WIDTH

#define PT_NAME "vector"
#define PT_MODULE(name) pt_vector_/**/name
#define PT_WIDTH 8
#include "engine/instance.inc"
#include "hosts/slab.F90"
#undef PT_NAME
#undef PT_MODULE
#undef PT_PARTS

#define PT_NAME "tangent"
#define PT_MODULE(name) pt_tangent_/**/name
#define PT_PARTS 2
#include "engine/instance.inc"
