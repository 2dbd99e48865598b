## The Fortran bindings.
