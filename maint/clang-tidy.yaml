# Left out, and why:
#   easily-swappable-parameters     MPI's signatures are rows of ints
#   reserved-identifier             feature-test macros
#   sizeof-expression               handles are pointers in Open MPI, so `sizeof *handles` trips it
#   multi-level-implicit-pointer    likewise, for arrays of handles from malloc
#   MPI-Checker                     knows only the blocking waits, within one function
#   DeprecatedOrUnsafeBuffer...     asks for Annex K, which glibc lacks
#   performance.Padding             fields that different threads write are kept a cache line apart
#   valist.Uninitialized            misfires when one run checks several files
#   no-int-to-ptr                   device addresses and MPI_Aint are integers
Checks: >
  -*,
  bugprone-*,
  clang-analyzer-*,
  misc-redundant-expression,
  performance-*,
  readability-duplicate-include,
  readability-misleading-indentation,
  readability-redundant-control-flow,
  -bugprone-easily-swappable-parameters,
  -bugprone-reserved-identifier,
  -bugprone-sizeof-expression,
  -bugprone-multi-level-implicit-pointer-conversion,
  -clang-analyzer-optin.mpi.MPI-Checker,
  -clang-analyzer-optin.performance.Padding,
  -clang-analyzer-security.insecureAPI.DeprecatedOrUnsafeBufferHandling,
  -clang-analyzer-valist.Uninitialized,
  -performance-no-int-to-ptr
WarningsAsErrors: '*'
HeaderFilterRegex: '(^|/)(src|test|doc)/|/include/mpistream'
