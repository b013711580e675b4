"""The plans on Dask. The fit runs in this process, and hands whole networks to workers."""
