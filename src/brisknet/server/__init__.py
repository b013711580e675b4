"""The training server: a queue of jobs that run `api` on a Dask cluster's workers.

A job goes from `routes` into the record in `jobs`. The `dispatcher` gives it to the `agent` on a
free worker, which runs it in a `sandbox`: a folder, and a fork of `job_process`. Loaded networks
go from `routes` through `networks` to `network_process`. `children` supervises both kinds of
process, and `store` is all that is kept on disk.
"""
