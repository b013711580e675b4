"""Under Wine, the time of day is made to tick as on Windows, 64 times a second.

Before Python 3.13, Dask on Windows starts by waiting for five equal readings of that clock, which
Wine's never gives. `windows.sh` installs this as sitecustomize.
"""

import time
from functools import partial

time.time = partial(lambda fine: fine() * 64 // 1 / 64, time.time)
