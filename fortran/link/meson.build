# The library for users' programs. It is static, so that they run with no library path, and outlive the install.
cards = []
hosted = []
foreach model : ['mesocosm', 'npzd']
  cards += files('../models' / model / 'model.toml')
  hosted += files('../models' / model / 'rates.f90')
  hosted += files('../../adjoint' / model / 'tangent_d.f90', '../../adjoint' / model / 'adjoint_b.f90')
endforeach

generated = custom_target(
  input: cards,
  output: ['kernels.F90', 'planktune_kernels.f90', 'planktune_kernels.h'],
  command: [py, '-S', files('../../tools/generate_link.py'), '@OUTDIR@', '@INPUT@'],
  depend_files: generator_sources + table_sources + hosted,
  install: true,
  install_dir: [false, package / 'include', package / 'include'],
)
link_flags = run_command(generate, 'flags', 'baseline', check: true).stdout().split()
static_library(
  'planktune',
  ['loop.c', 'planktune.f90', generated],
  include_directories: ['..', '../../adjoint'],
  fortran_args: link_flags + ['-fvect-cost-model=dynamic', '-w'],
  pic: true,
  install: true,
  install_dir: package / 'lib',
)
