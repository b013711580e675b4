"""The plans on MPI. Every rank runs the same fit, on a back end that rewrites its steps."""
