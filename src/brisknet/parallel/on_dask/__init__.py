"""Loosely coupled plans, on Dask. The fit runs here, and hands whole networks to workers."""
